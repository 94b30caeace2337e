"""Drawing the events that follow a history, each from the model's view of those before it."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.data.io.times import format_time
from seqexp.data.kinds import NextEvent
from seqexp.tasks.protocols import Sampling
from seqexp.utils.randomness import derive

_USUAL_LENGTH = 10
_MOST_TOKENS = 100_000
"""Samples of one history are drawn together, up to so many tokens in all."""


class Drawn(NamedTuple):
    """Each sample's next event. Its wait is infinite if none ever comes."""

    waits: np.ndarray
    marks: np.ndarray


Draw = Callable[[dict[str, np.ndarray], float, np.ndarray], Drawn]
"""From the samples' further (B, T, ...) inputs, the time for which no event has come since, and
(B, 3) uniform numbers."""


def continuations(
    history: Corpus, target: NextEvent, sampling: Sampling, start: Callable[[], Draw]
) -> Iterator[dict[str, Any]]:
    """`sampling.count` futures of one sequence. `start` gives a model that has seen nothing."""
    length, until = sampling.max_length or _USUAL_LENGTH, history.sequences["until"][0]
    dated = target.date_unit is not None
    unit = timedelta(**{target.date_unit: 1}).total_seconds() if target.date_unit else 1
    # The tick was found as a difference, and its last digits would show in the times.
    tick = float(f"{history.tokens['width'][-1] * unit:.9g}") / unit
    together = max(1, _MOST_TOKENS // (history.size + length))
    for first in range(0, sampling.count, together):
        numbers = range(first, min(first + together, sampling.count))
        seeds = (derive(sampling.seed, history.name(0), number) for number in numbers)
        uniform = np.stack([np.random.default_rng(s).random((length, 3)) for s in seeds], axis=1)
        drawn = list(_futures(history, target, tick, start(), uniform))
        for waits, marks in zip(
            *(np.array(own).T for own in zip(*drawn, strict=True)), strict=True
        ):
            waits = waits[np.isfinite(waits.cumsum())]
            yield {
                "after": format_time(until, dated),
                "times": [format_time(time, dated) for time in until + unit * waits.cumsum()],
                "waits": waits,
                **({"unit": target.date_unit} if dated else {}),
                **(
                    {"marks": [target.marks[m] for m in marks[: len(waits)]]}
                    if target.marks
                    else {}
                ),
            }


def _futures(
    history: Corpus, target: NextEvent, tick: float, draw: Draw, uniform: np.ndarray
) -> Iterator[Drawn]:
    count, tokens = uniform.shape[1], history.tokens
    fields = ("previous", "previous_mark") if target.marks else ("previous",)
    inputs = {name: np.repeat(tokens[name][None], count, axis=0) for name in fields}
    waited = float(tokens["low"][-1])
    for numbers in uniform:
        waits, marks = draw(inputs, waited, numbers)
        # The model learned from gaps as the data's clock records them, so it is given such gaps.
        gaps = waited + waits
        gaps = np.where(gaps < target.tie, 0, np.round(gaps / tick) * tick).clip(waited)
        yield Drawn(gaps - waited, marks)
        logs = np.log(np.where(np.isfinite(gaps), gaps, 0).clip(target.tie))
        previous = np.zeros((count, 1, 2), np.float32)
        previous[:, 0, 0] = (logs - target.log_mean) / target.log_deviation
        inputs, waited = dict(zip(fields, (previous, marks[:, None]), strict=False)), 0.0
