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
from seqexp.runs.resume import flatten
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
    """One for each case of the contracts, taking the models, strategies and optimisers in turn."""
    turns = [cycle(harness.options(group)) for group in ("model", "batching", "optim")]
    cases = harness.cases() | {
        "fold": ("table", "dataset.folds=3", "dataset.fold=2"),
        "average": ("text", "optim.ema=0.9"),
        "state-passing": ("text", "trainer.state_passing=0.9", "batching=packed"),
    }
    for name, case in cases.items():
        keys = flatten({group: harness.config(*case).get(group) for group in ("task", "encoder")})
        sizes = [f"{key}=4" for key in keys if key.endswith("_size")]
        while True:
            model, batching, optim = map(next, turns)
            parts = [f"model={model}", f"batching={batching}", f"optim={optim}", "optim.lr=0.02"]
            stop = f"trainer.max_steps={STOPPED}"
            try:
                yield name, harness.experiment(case[0], *sizes, *parts, *case[1:], stop)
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
