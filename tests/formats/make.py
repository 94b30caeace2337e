"""Store tiny runs of today's formats, with their data and caches, for later versions to open.

    python -m tests.formats.make tests/formats/NUMBER.zip

Add an archive when a format changes. Never make a released one again.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from itertools import cycle
from pathlib import Path

from seqexp import BatchSampler, Bucketed, SeqexpError
from seqexp.config.assembly import assemble
from seqexp.config.saved import reconfigure
from seqexp.runs.directory import RunDirectory
from seqexp.training.run import run
from tests import harness

STOPPED, RESUMED = 2, 4
LENGTHS = [5, 1, 9, 3, 3, 7, 2, 8, 4, 6]


def resume(path):
    config = reconfigure(RunDirectory(path).read_config(), [f"trainer.max_steps={RESUMED}"])
    return run(assemble(config), path)


def sampler():
    return BatchSampler(Bucketed(max_tokens=12, buckets=3), LENGTHS, seed=0)


def experiments():
    """One for each task, taking the models, strategies and optimisers in turn."""
    turns = [cycle(harness.options(group)) for group in ("model", "batching", "optim")]
    by_task = {harness.config(*c)["choices"]["task"]: c for c in reversed(harness.cases().values())}
    for task, case in sorted(by_task.items()):
        sizes = [f"task.{key}=4" for key in harness.config(*case)["task"] if key.endswith("_size")]
        while True:
            model, batching, optim = map(next, turns)
            parts = [f"model={model}", f"batching={batching}", f"optim={optim}", "optim.lr=0.02"]
            try:
                yield (
                    task,
                    harness.experiment(*case, *sizes, *parts, f"trainer.max_steps={STOPPED}"),
                )
                break
            except SeqexpError:
                continue


def make(folder):
    harness.SCRATCH, os.environ["SEQEXP_CACHE"] = folder, "cache"
    losses = {}
    for name, experiment in experiments():
        run(experiment, Path("runs", name))
        with tempfile.TemporaryDirectory() as scratch:
            losses[name] = resume(shutil.copytree(f"runs/{name}", Path(scratch, name)))["valid"][
                "loss"
            ]
    batches = sampler()
    served = iter(batches)
    next(served)
    expected = {"resumed_losses": losses, "sampler": batches.state_dict(), "batches": list(served)}
    Path("expected.json").write_text(json.dumps(expected, indent=2))

    for pattern in ("cache/*.lock", "runs/*/.lock", "runs/*/train.log", "runs/*/pictures/*"):
        for path in folder.glob(pattern):
            path.unlink()
    # Paths become relative, so that the archive opens anywhere.
    for path in folder.glob("runs/*/*.*"):
        text = path.read_text(encoding="utf-8").replace(f"{folder}/", "")
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as name, chdir(name):
        make(Path.cwd())
        shutil.make_archive(str(archive.with_suffix("")), "zip")
