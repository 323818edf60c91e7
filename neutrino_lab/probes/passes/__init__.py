"""IR-to-IR passes. They turn a probe's hooks into fragments of plain operations."""

from neutrino_lab.probes.passes.lowering import Lowering
from neutrino_lab.probes.passes.places import Forecast, Fragment, Place, Shape, Visit

__all__ = ["Forecast", "Fragment", "Lowering", "Place", "Shape", "Visit"]
