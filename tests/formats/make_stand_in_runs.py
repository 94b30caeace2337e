"""Store tiny runs on the stand-ins that are made from shipped files, for later versions to open.

    python tests/formats/make_stand_in_runs.py tests/formats/stand_ins/NUMBER.zip

The caches are too large to keep. Never make a released archive again.
"""

import json
import os
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from seqexp.commands.main import main

TINY = ["model.hidden_size=4", "model.num_layers=1", "trainer.threads=1", "trainer.max_steps=2"]
RUNS = {
    "ptb": ["dataset.max_vocabulary=50"],
    "documents": ["dataset.max_vocabulary=50", "task.embedding_size=4"],
    "handwriting": ["task.components=2", "task.embedding_size=4"],
}
RESUMED = "trainer.max_steps=4"


def seqexp(*arguments):
    try:
        main(list(arguments))
    except SystemExit as stop:
        if stop.code:
            raise


def make():
    os.environ["SEQEXP_CACHE"], losses = "cache", {}
    for name, overrides in RUNS.items():
        seqexp(f"dataset={name}", *TINY, *overrides, f"hydra.run.dir=kept/{name}")
        shutil.copytree(f"kept/{name}", name)
        seqexp(f"resume={name}", RESUMED)
        losses[name] = json.loads(Path(name, "result.json").read_text())["valid"]["loss"]
    Path("kept/expected.json").write_text(json.dumps({"resumed_losses": losses}, indent=2))
    for pattern in (".lock", "train.log", "test_outputs.jsonl", "pictures/*"):
        for path in Path("kept").glob(f"*/{pattern}"):
            path.unlink()


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        make()
        shutil.make_archive(str(archive.with_suffix("")), "zip", "kept")
