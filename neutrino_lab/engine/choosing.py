"""Choose which launches of the chosen kernels are probed."""

from neutrino_lab.engine.options import Options
from neutrino_lab.engine.origins import Mark

_TIMED = "It was timed without a probe."
_OUT_OF_RANGE = "It is outside the chosen range."
_SKIPPED = "It is among the launches that --skip leaves out."
_PAST_COUNT = "It came after the launches that --count allows."
_MOST_LISTED = 8


class Chooser:
    """`skip` and `count` go by the launches that pass every other choice."""

    def __init__(self, options: Options) -> None:
        self._options, self._candidates = options, 0
        self._last = options.count and options.skip + options.count
        self._in_range: dict[tuple[str, ...], bool] = {}

    def exclusion(self, mark: Mark) -> str:
        """Why launches from this place are to run unprobed, or nothing."""
        if self._options.probe is None:
            return _TIMED
        if mark.tuner:
            return f"It is a trial of {mark.tuner}, whose choice a probe could change."
        if self._options.ranges and not self._is_in_range(mark.origin.ranges):
            return _OUT_OF_RANGE
        return _PAST_COUNT if self._candidates == self._last else ""

    def objection(self, mark: Mark) -> str:
        """Count a launch, and say why it is to run unprobed, if it is."""
        if reason := self.exclusion(mark):
            return reason
        self._candidates += 1
        return _SKIPPED if self._candidates <= self._options.skip else ""

    def notes(self) -> list[str]:
        """Why nothing was chosen, where the ranges or `skip` are the cause."""
        if self._in_range and not any(self._in_range.values()):
            names = list(dict.fromkeys(name for names in self._in_range for name in names))
            listed = ", ".join(names[:_MOST_LISTED]) + ", and more" * (len(names) > _MOST_LISTED)
            remedy = f"The ranges were: {listed}." if names else "Mark one with lab.annotate(name)."
            return [f"No chosen kernel was launched in the chosen range. {remedy}"]
        if 0 < self._candidates <= self._options.skip:
            return [f"--skip left out every launch. Give less than {self._candidates:,}."]
        return []

    def _is_in_range(self, names: tuple[str, ...]) -> bool:
        if names not in self._in_range:
            patterns = self._options.ranges
            self._in_range[names] = any(each.search(name) for each in patterns for name in names)
        return self._in_range[names]
