"""What a launch knows about the user's program."""

from neutrino_lab.engine.origins.dynamo import uncompiled
from neutrino_lab.engine.origins.ranges import annotate
from neutrino_lab.engine.origins.tracking import Mark, Origins

__all__ = ["Mark", "Origins", "annotate", "uncompiled"]
