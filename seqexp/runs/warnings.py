"""What a finished run's user should hear before they believe its figures."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from seqexp.metrics.definitions import badness, metric, show

_LATE = 0.25
"""The share of the steps that counts as the end of training."""
_NOTABLE = 0.01
"""A gain counts if it is over this share of the figure, or of its distance from a perfect 1."""


def result_warnings(result: Mapping[str, Any], lines: Sequence[Mapping[str, Any]]) -> list[str]:
    """Reasons to doubt a result, given the `lines` of its run's `metrics.jsonl`."""
    validations = [line for line in lines if line.get("split") == "valid"]
    return [*_unbeaten(result), *_still_improving(result, validations)]


def _unbeaten(result: Mapping[str, Any]) -> Iterator[str]:
    """A sentence for each baseline that is the best at some metric, and as good as the model."""
    lost: dict[str, list[str]] = {}
    for name, value in result["test"].items():
        rivals = [rival for rival in result.get("baselines", ()) if _is_number(rival.get(name))]
        kind = metric(name)
        if kind.higher_is_better is None or kind.part_of or kind.of_the_data or not rivals:
            continue
        best = min(rivals, key=lambda rival: badness(name, rival[name]))
        if _is_number(value) and badness(name, best[name]) <= badness(name, value):
            figures = f"{name} ({show(name, value)} against {show(name, best[name])})"
            lost.setdefault(best["name"], []).append(figures)
    for name, each in lost.items():
        yield f'The model does not beat the baseline "{name}" in test {", ".join(each)}.'


def _still_improving(
    result: Mapping[str, Any], validations: Sequence[Mapping[str, Any]]
) -> Iterator[str]:
    name, steps = result["monitor"], result["steps"]
    now = result["valid"][name]
    earlier = [line for line in validations if line["step"] < steps and _is_number(line.get(name))]
    if result["best_step"] < steps or not earlier or not _is_number(now):
        return
    before = [line for line in earlier if line["step"] <= (1 - _LATE) * steps] or earlier[:1]
    then = min(before, key=lambda line: badness(name, line[name]))
    scale = abs(1 - then[name] if metric(name).higher_is_better else then[name])
    if badness(name, then[name]) - badness(name, now) > _NOTABLE * scale:
        yield (
            f"The model was still improving at the end: the valid {name} went from "
            f"{show(name, then[name])} at step {then['step']:,} to {show(name, now)} at the last "
            f"step, {steps:,}. Train for longer, with trainer.epochs or trainer.total_tokens."
        )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not math.isnan(value)
