"""Store tiny runs with a user's own classes and YAML files, for later versions to open.

    python tests/formats/make_custom_runs.py tests/formats/custom/NUMBER.zip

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

CODE = """
import torch
from torch import nn

import seqexp


class Head(seqexp.TokenHead):
    predicts = seqexp.kinds.NextSymbol

    def __init__(self, target, size):
        super().__init__()
        self.out = nn.Linear(size, target.size)

    def loss(self, y, batch):
        return nn.functional.cross_entropy(self.out(y), batch.real("targets"), reduction="none")


class Task(seqexp.TokenTask):
    codec_type = seqexp.Codec

    def __init__(self, codec, backbone):
        super().__init__()
        self.embedding, self.backbone = nn.Embedding(len(codec.symbols), 3), backbone(3)
        self.head = nn.Linear(self.backbone.output_size, len(codec.symbols))

    def forward(self, batch, state):
        return self.backbone(self.embedding(batch["inputs"]), batch.lengths, state)

    def loss(self, y, batch):
        return nn.functional.cross_entropy(self.head(y), batch.real("targets"), reduction="none")


class Encoder(seqexp.Encoder):
    reads = seqexp.kinds.Symbols

    def __init__(self, source, backbone):
        super().__init__()
        self.embedding, self.output_size = nn.Embedding(len(source.symbols), 3), 3

    def forward(self, batch, state):
        x = self.embedding(batch["inputs"])
        before = torch.zeros_like(x[:, :1]) if state is None else state
        return x + torch.cat([before, x[:, :-1]], dim=1), batch.lengths, x[:, -1:]
"""
FILES = {
    "stored_parts.py": CODE,
    "conf/task/head.yaml": "_target_: stored_parts.Head",
    "conf/task/whole.yaml": "_target_: stored_parts.Task",
    "conf/encoder/mine.yaml": "_target_: stored_parts.Encoder",
    "conf/optim/bare.yaml": "{_target_: seqexp.training.optim.AdamW, lr: 0.05}",
}
TINY = [
    *("dataset=text", "dataset.root=text.txt", "model.hidden_size=4", "optim.lr=0.05"),
    *("batching=stateful", "batching.batch_size=3", "batching.window=4", "batching.join=false"),
    *("trainer.threads=1", "trainer.max_steps=2", "--config-dir=conf"),
]
RUNS = {
    "head": ["task=head"],
    "task": ["task=whole"],
    "encoder": ["encoder=mine", "task.tied=false"],
    "bare-optimiser": ["optim=bare"],
    "groups": [
        *("task.embedding_size=6", "model.num_layers=2", "optim.ema=0.5"),
        *("freeze=[backbone.layers.0]", "optim.groups={head:{lr:0.2}}"),
    ],
}
RESUMED = "trainer.max_steps=5"


def seqexp(*arguments):
    subprocess.run([sys.executable, "-m", "seqexp", *arguments], check=True)


def make(folder):
    os.environ["SEQEXP_CACHE"], losses = "cache", {}
    choices = random.Random(0).choices
    text = "".join(" ".join(choices("abcdef", k=9 + line % 5)) + "\n" for line in range(40))
    for name, content in (FILES | {"text.txt": text}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)
    for name, overrides in RUNS.items():
        seqexp(*overrides, f"hydra.run.dir=runs/{name}", *TINY)
        shutil.copytree(f"runs/{name}", f"resumed/{name}")
        seqexp(f"resume=resumed/{name}", RESUMED, "--trust")
        losses[name] = json.loads(Path("resumed", name, "result.json").read_text())["valid"]["loss"]
    Path("expected.json").write_text(json.dumps({"resumed_losses": losses}, indent=2))

    for name in ("resumed", "cache", "__pycache__"):
        shutil.rmtree(name, ignore_errors=True)
    for pattern in (".lock", "train.log"):
        for path in folder.glob(f"runs/*/{pattern}"):
            path.unlink()
    # Paths become relative, so that the archive opens anywhere.
    for path in folder.glob("runs/*/*.*"):
        path.write_text(
            path.read_text().replace(f"{folder}/", "").replace(sys.executable, "python")
        )


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as name, chdir(name):
        make(Path.cwd())
        shutil.make_archive(str(archive.with_suffix("")), "zip")
