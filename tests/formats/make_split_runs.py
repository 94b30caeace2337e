"""Store tiny runs on files whose names give other splits today than they did in format 2.

    python tests/formats/make_split_runs.py tests/formats/splits/NUMBER.zip

It uses the command line alone, so PYTHONPATH may name the checkout of any release. Never make a
released archive again.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import soundfile

TINY = ["model.hidden_size=4", "model.num_layers=1", "trainer.threads=1", "trainer.max_steps=2"]
TEXT = ["dataset=text", "dataset.root=text"]
TABLE = ["dataset=table", "dataset.root=table"]
RUNS = {
    "joined": [*TEXT, "batching=stateful", "batching.batch_size=2", "batching.window=4"],
    "pieces": [*TEXT, "dataset.context=4"],
    "speakers": [
        *["dataset=speech", "dataset.root=speech", "dataset.normalise=speaker"],
        *["dataset.mels=4", "dataset.lookahead=1", "dataset.delay=0"],
    ],
    "table": TABLE,
    "fold": [*TABLE, "dataset.folds=3", "dataset.fold=2"],
}
RESUMED = "trainer.max_steps=5"


def save(name, lines):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def write_data():
    draw = random.Random(0)
    for name in ("train", "valid", "test-part-1", "test-part-2"):
        lines = (" ".join(draw.choices("abcdef", k=5 + line % 5)) for line in range(12))
        save(f"text/{name}.txt", lines)

    # The ids of the two files alternate, and s0 is in both.
    for part, name in enumerate(["part1_train", "part2_test"]):
        ids = [0, *range(1 + part, 40, 2)]
        rows = (f"s{n},{2 * t + part},{draw.random():.3f},{n % 3}" for n in ids for t in range(3))
        save(f"table/{name}.csv", ["id,time,x,label", *rows])

    for part, name in enumerate(["train", "dev", "test-00000-of-00002", "test-00001-of-00002"]):
        clips = [f"{name}-{number}.wav" for number in range(3)]
        save(f"speech/{name}.csv", ["path,text,speaker", *(f"{clip},ab,ann" for clip in clips)])
        for clip in clips:
            samples = [draw.uniform(-0.2, 0.2) * (part + 1) for _ in range(800)]
            soundfile.write(f"speech/{clip}", np.array(samples), 8000)


def seqexp(*arguments):
    subprocess.run([sys.executable, "-m", "seqexp", *arguments], check=True)


def make(folder, runs, write):
    os.environ["SEQEXP_CACHE"] = "cache"
    write()
    resumed = {}
    for name, overrides in runs.items():
        seqexp(*overrides, *TINY, f"hydra.run.dir=runs/{name}")
        shutil.copytree(f"runs/{name}", f"resumed/{name}")
        seqexp(f"resume=resumed/{name}", RESUMED)
        result = json.loads(Path("resumed", name, "result.json").read_text())
        resumed[name] = {key: result[key] for key in ("test", "test_sets") if key in result}
    Path("expected.json").write_text(json.dumps(resumed, indent=2))

    for name in ("resumed", "cache"):
        shutil.rmtree(name)
    for pattern in (".lock", "train.log", "*outputs*.jsonl", "pictures/*"):
        for path in folder.glob(f"runs/*/{pattern}"):
            path.unlink()
    # Paths become relative, so that the archive opens anywhere.
    for path in folder.glob("runs/*/*.*"):
        text = path.read_text().replace(f"{folder}/", "")
        path.write_text(text.replace(sys.executable, "python"))


def main(runs, write):
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as name, chdir(name):
        make(Path.cwd(), runs, write)
        shutil.make_archive(str(archive.with_suffix("")), "zip")


if __name__ == "__main__":
    main(RUNS, write_data)
