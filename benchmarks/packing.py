"""Real tokens a second in the default speech and events runs, under whole-sequence strategies."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.timing import Row, Setup, Training, against_first


def measure(setup: Setup) -> Iterator[Row]:
    setup = replace(setup, variants=("batching=packed", "batching=padded"))
    warm, steps = (1, 1) if setup.short else (20, 200)
    for name, dataset in [("speech", "tidigits"), ("events", "hawkes")]:
        training = Training(setup, [f"dataset={dataset}", "batching=bucketed"], warm, steps)
        figures = setup.in_turn(training.contenders())
        labels = [f"{name}, {batching}" for batching in ("bucketed", "packed", "padded")]
        yield from against_first(dict(zip(labels, figures.values(), strict=True)), "tokens/s")
