"""Store a half-finished sweep, and today's defaults, for later versions to go on with.

    python tests/formats/make_sweep.py tests/formats/sweeps/NUMBER.zip

It uses the command line alone, so PYTHONPATH may name the checkout of any release. The first job
is finished, the second is stopped within an epoch, and the third has not begun.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import yaml

import seqexp

COMMAND = [
    "-m",
    "dataset=hawkes",
    "batching=stateful",
    "seed=0,1,2",
    "dataset.end=20",
    "dataset.train_sequences=60",
    "dataset.valid_sequences=10",
    "dataset.test_sequences=10",
    "model.hidden_size=8",
    "model.dropout=0.2",
    "batching.batch_size=4",
    "batching.window=4",
    "trainer.epochs=2",
    "trainer.log_every=10",
    "trainer.threads=1",
    "trainer.device=cpu",
]
PROGRAM = [sys.executable, "-m", "seqexp"]


def defaults():
    """The config under each built-in choice."""
    conf = Path(seqexp.__file__).parents[1] / "conf"
    groups = ("dataset", "task", "model", "batching", "optim")
    choices = [f"{g}={file.stem}" for g in groups for file in sorted(conf.glob(f"{g}/*.yaml"))]
    printed = (subprocess.check_output([*PROGRAM, choice, "--cfg", "job"]) for choice in choices)
    return dict(zip(choices, map(yaml.safe_load, printed), strict=True))


def make(folder):
    os.environ["SEQEXP_CACHE"] = "cache"
    subprocess.run([*PROGRAM, *COMMAND, "hydra.sweep.dir=whole"], check=True)
    results = {p.parent.name: json.loads(p.read_text()) for p in folder.glob("whole/*/result.json")}

    process = subprocess.Popen([*PROGRAM, *COMMAND, "hydra.sweep.dir=sweep"])
    while not any(path.stat().st_size for path in folder.glob("sweep/*seed1*/metrics.jsonl")):
        time.sleep(0.002)
    process.terminate()
    assert process.wait() == 75

    expected = {
        "command": COMMAND,
        "test_losses": {name: result["test"]["loss"] for name, result in sorted(results.items())},
        "defaults": defaults(),
    }
    Path("expected.json").write_text(json.dumps(expected, indent=2))
    for name in ("whole", "cache", "outputs", "sweep/report"):
        shutil.rmtree(name, ignore_errors=True)
    # These hold paths of the machine that made them.
    for pattern in ("multirun.yaml", "*/train.log", "*/.lock", "*/pictures/*"):
        for path in folder.glob(f"sweep/{pattern}"):
            path.unlink()
    for path in folder.glob("sweep/*/environment.json"):
        path.write_text(path.read_text().replace(sys.executable, "python"))


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as name, chdir(name):
        make(Path.cwd())
        shutil.make_archive(str(archive.with_suffix("")), "zip")
