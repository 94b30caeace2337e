"""Answers that should come at once."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.timing import Row, Setup

COMMANDS = [
    ["-c", "import seqexp"],
    ["-m", "seqexp", "--help"],
    ["-m", "seqexp", "dataset=unknown"],
    ["-m", "seqexp", "model.unknown=1"],
]


def measure(setup: Setup) -> Iterator[Row]:
    def seconds(arguments: list[str], _: int) -> float:
        return setup.seconds(
            lambda: subprocess.run([sys.executable, *arguments], capture_output=True)
        )

    figures = setup.in_turn({f"python {' '.join(c)}": partial(seconds, c) for c in COMMANDS})
    return ((command, f"{figure:.2f} s", "") for command, figure in figures.items())
