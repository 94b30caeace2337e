"""Short names for absolute paths, which have no place in a caption or a legend."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Any

from seqexp.reporting.jobs import Job, Run
from seqexp.reporting.keys import format_value

_DEEPEST = 32


@dataclass(frozen=True)
class ShortPaths:
    """Cuts each absolute path to the fewest last names that tell a setting's values apart."""

    depths: Mapping[str, int]
    data_depth: int

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> "ShortPaths":
        values = defaultdict(list)
        for job in jobs:
            for key, value in job.settings.items():
                values[key].append(value)
        data = [job.result.data for job in jobs if isinstance(job, Run)]
        return cls({key: _depth(each) for key, each in values.items()}, _depth(data))

    def settings(self, job: Job) -> dict[str, Any]:
        return {key: _tail(value, self.depths[key]) for key, value in job.settings.items()}

    def data(self, run: Run) -> str:
        return _tail(run.result.data, self.data_depth)


def _depth(values: Sequence[Any]) -> int:
    """How many last names tell the values apart, or 0 if only the full paths do."""
    distinct = {format_value(value): value for value in values}.values()
    for depth in range(1, _DEEPEST):
        if len({format_value(_tail(value, depth)) for value in distinct}) == len(distinct):
            return depth
    return 0


def _tail(value: Any, depth: int) -> Any:
    if isinstance(value, list):
        return [_tail(entry, depth) for entry in value]
    if not (depth and isinstance(value, str) and (value[:1] == "/" or value[1:3] in (":\\", ":/"))):
        return value
    # This flavour splits at either slash, and a run may come from another system.
    names = PureWindowsPath("/" + value.lstrip("/") if value[0] == "/" else value).parts[1:]
    return "/".join(names[-depth:]) or value
