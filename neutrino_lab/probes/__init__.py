"""The probe language, its IR and the passes over it."""

from neutrino_lab.probes.ir import Probe
from neutrino_lab.probes.language import Map, probe
from neutrino_lab.probes.loading import ProbeLike, load_probe

__all__ = ["Map", "Probe", "ProbeLike", "load_probe", "probe"]
