"""Answers that should come at once, a run of 20 steps, and what a sweep adds to each job."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks.timing import Row, Setup, against_first

COMMANDS = [
    ["-c", "import seqexp"],
    ["-m", "seqexp", "--help"],
    ["-m", "seqexp", "dataset=unknown"],
    ["-m", "seqexp", "model.unknown=1"],
]
RUN = ["-m", "seqexp", "trainer.max_steps=20", "trainer.threads=1"]


def measure(setup: Setup) -> Iterator[Row]:
    def seconds(arguments: list[str], _: int) -> float:
        """Each run gets a new folder, in which it finds nothing finished."""
        folder = tempfile.mkdtemp(dir=setup.folder)
        command = [sys.executable, *arguments]
        return setup.seconds(lambda: subprocess.run(command, capture_output=True, cwd=folder))

    figures = setup.in_turn({f"python {' '.join(c)}": partial(seconds, c) for c in COMMANDS})
    yield from ((command, f"{figure:.2f} s", "") for command, figure in figures.items())

    quietly: dict[str, Any] = {"capture_output": True, "cwd": setup.folder}
    contenders = {"import torch": partial(seconds, ["-c", "import torch"])}
    for dataset in ["table"] if setup.short else ["table", "tidigits"]:
        contenders[f"20 steps of {dataset}"] = partial(seconds, [*RUN, f"dataset={dataset}"])
        subprocess.run([sys.executable, *RUN, f"dataset={dataset}"], check=True, **quietly)
    yield from against_first(setup.in_turn(contenders), "s", rate=False)

    def sweep(seeds: int) -> list[str]:
        return [*RUN[:2], "-m", *RUN[2:], "dataset=table", f"seed=range({seeds})"]

    few, many = (1, 2) if setup.short else (2, 10)
    added = setup.in_turn({"": lambda n: seconds(sweep(many), n) - seconds(sweep(few), n)})[""]
    yield "each further job of a sweep", f"{added / (many - few):.2f} s", ""
