import importlib
import re
import sys

import pytest
import torch

from seqexp.migrations import StoredRun, format2
from tests import harness

OWN_CODE = """
import random
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

import seqexp
from seqexp.models.lstm import LSTM
from seqexp.tasks.heads.next_symbol import NextSymbolHead


class Base(LSTM):
    def __init__(self, input_size, **sizes):
        super().__init__(input_size, **sizes)
        self.norm, self.kept = nn.BatchNorm1d(input_size), None


class Normalised(Base):
    def forward(self, x, lengths, state=None):
        return super().forward(self.norm(x.mT).mT, lengths, state)


class Peeking(Base):
    def forward(self, x, lengths, state=None):
        following = torch.arange(x.shape[1]) + 1 < lengths[:, None]
        return super().forward(x + x.roll(-1, 1) * following[..., None], lengths, state)


class Remembering(Base):
    def forward(self, x, lengths, state=None):
        if self.kept is not None and len(self.kept[0][0]) == len(x):
            state = self.kept
        y, lengths, state = super().forward(x, lengths, state)
        self.kept = [tuple(part.detach() for part in layer) for layer in state]
        return y, lengths, state


class Detaching(Base):
    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return y, lengths, [tuple(part.detach() for part in layer) for layer in state]


class Subsampling(Base):
    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return y[:, ::2], (lengths + 1) // 2, state


class RoundingDown(Base):
    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return y[:, 1::2], lengths // 2, state


class Dropping(Base):
    def __init__(self, input_size, **sizes):
        super().__init__(input_size, **sizes)
        self.dropout = nn.Dropout(0.5)


@dataclass(frozen=True, kw_only=True)
class Bits(seqexp.Codec):
    def encode(self, record, notes):
        bits = np.array(record.data, np.float32)
        return seqexp.Example(tokens={"x": bits[:, None], "count": bits.cumsum()})


@dataclass(kw_only=True)
class BitLines(seqexp.Reader):
    jitter: float = 0.0
    codec_type = Bits

    def sources(self, root):
        return [root]

    def read(self, root):
        for number, line in enumerate(root.read_text().split()):
            yield seqexp.Record(str(number), [int(b) + self.jitter * random.random() for b in line])

    def fit(self, train):
        return Bits()


class Counting(seqexp.TokenTask):
    codec_type = Bits

    def __init__(self, codec, backbone):
        super().__init__()
        self.backbone = backbone(1)
        self.head = nn.Linear(self.backbone.output_size, 1)

    def forward(self, batch, state):
        return self.backbone(batch["x"], batch.lengths, state)

    def loss(self, y, batch):
        return (self.head(y)[:, 0] - batch.real("count")) ** 2


class LineLength(seqexp.SequenceTask):
    codec_type = seqexp.Codec

    def __init__(self, codec, backbone, **_):
        super().__init__()
        self.embedding, self.backbone = nn.Embedding(len(codec.symbols), 3), backbone(3)

    def forward(self, batch, state):
        return self.backbone(self.embedding(batch["inputs"]), batch.lengths, state)

    def loss(self, y, lengths, batch):
        return ((y[..., 0] * batch.mask).sum(dim=1) - lengths) ** 2

    def targets(self, corpus):
        return np.ones(len(corpus), int)


class JoinedLength(LineLength):
    joins = True


class Surprise(seqexp.TokenTask):
    codec_type, forward = LineLength.codec_type, LineLength.forward

    def __init__(self, codec, backbone, **_):
        super().__init__()
        self.embedding, self.backbone = nn.Embedding(len(codec.symbols), 3), backbone(3)

    def loss(self, y, batch):
        return (y[:, 0] - batch.real("targets")) ** 2


class ForgetsFarIn(Surprise):
    joins = True

    def forward(self, batch, state):
        return super().forward(batch, None if batch.rows.start.max() > 20 else state)
"""


@pytest.fixture
def own(cli, tmp_path):
    """A user's folder, with their code and configs."""
    files = {
        "mine.py": OWN_CODE,
        "bits.txt": "\n".join(f"{number * 37:b}" for number in range(30)),
        "conf/task/counting.yaml": "_target_: mine.Counting\n",
        "conf/dataset/bits.yaml": "# @package _global_\ndefaults:\n  - override /task: counting\n"
        "dataset: {_target_: mine.BitLines, root: bits.txt, jitter: 0}\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    sys.path.insert(0, str(tmp_path))
    importlib.invalidate_caches()
    yield cli
    sys.path.remove(str(tmp_path))
    sys.modules.pop("mine", None)


def broken(out):
    return {m[1]: float(m[2]) for m in re.finditer(r"BROKEN +\S+ +\S+ +(.*?)  +(\S+)", out)}


@pytest.mark.slow
@pytest.mark.parametrize("model", harness.options("model"))
def test_built_in_backbones_pass(cli, model):
    code, out, _ = cli("check", *harness.arguments("tidigits", f"model={model}"))
    assert code == 0, out
    assert "checks hold" in out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "claim"),
    [
        ("Normalised", "padding changes no output, gradient or statistic"),
        ("Peeking", "no output depends on a later token"),
        ("Dropping", "in training, windows see the noise that the whole saw"),
        ("Remembering", "no state is left over from the batch before"),
    ],
)
def test_faults_are_named_with_their_size(own, name, claim):
    code, out, _ = own("check", *harness.arguments("tidigits", f"model._target_=mine.{name}"))
    assert code == 1
    assert broken(out)[claim] > 0.01


@pytest.mark.slow
def test_a_detached_state_fails_unless_the_run_truncates(own):
    arguments = harness.arguments("tidigits", "model._target_=mine.Detaching")
    whole, truncated = (own("check", *arguments, f"batching={s}") for s in ("padded", "stateful"))
    assert list(broken(whole.out)) == ["the gradient through the state equals the whole one"]
    assert (whole.code, truncated.code) == (1, 0)
    assert all("the model returns is detached" in each.out for each in (whole, truncated))
    assert own(*arguments, "batching=stateful").code == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Subsampling", "RoundingDown"])
def test_a_subsampling_backbone_passes_and_trains_under_windows(own, name):
    arguments = harness.arguments("tidigits", f"model._target_=mine.{name}", "dataset.stride=1")
    assert broken(own("check", *arguments).out) == {}
    assert own(*arguments, "batching=stateful").code == 0
    assert (
        "a multiple of its factor" in own(*arguments, "batching=stateful", "batching.window=5").err
    )
    code, _, err = own(*harness.arguments("ptb", "model._target_=mine.Subsampling"))
    assert code == 1
    assert "no backbone may subsample" in err


def test_a_users_reader_and_task(own):
    arguments = ["--config-dir=conf", "dataset=bits", "model.hidden_size=4", "trainer.epochs=1"]
    assert own("check", *arguments).code == 0
    assert own(*arguments, "batching=chunked", "hydra.run.dir=run").code == 0
    assert "loss" in own("evaluate", "run", "--trust").out
    out = own("check", *arguments, "dataset.jitter=0.1").out
    assert broken(out) == {"reading twice gives the same arrays": 1.0}


def test_editing_a_users_reader_makes_a_new_cache(own, tmp_path):
    before = own("prepare", "--config-dir=conf", "dataset=bits").out.split()[-1]
    (tmp_path / "mine.py").write_text(OWN_CODE.replace("bits.cumsum()", "bits.cumsum() / 2"))
    del sys.modules["mine"]
    assert own("prepare", "--config-dir=conf", "dataset=bits").out.split()[-1] != before


@pytest.mark.parametrize("name", ["LineLength", "Surprise"])
def test_text_is_joined_only_for_a_task_that_asks(own, name):
    arguments = harness.arguments("ptb", "batching=stateful", f"task._target_=mine.{name}")
    code, _, err = own(*arguments, "hydra.run.dir=run")
    assert code == 0, err
    assert "lines are joined" not in err
    assert "joined" not in own("evaluate", "run", "--trust").out
    assert "joined text" not in own("plan", *arguments).out


def test_a_loss_for_each_sequence_may_not_ask(own):
    err = own(*harness.arguments("ptb", "task._target_=mine.JoinedLength")).err
    assert "joined text has no sequences" in err


def test_a_token_task_of_format_1_stays_joined(own):
    arguments = harness.arguments("ptb", "batching=stateful", "task._target_=mine.Surprise")
    own(*arguments, "hydra.run.dir=run")
    best = torch.load("run/checkpoints/best.pt")
    stored = {"source": "", "fingerprint": ""}
    format2._checkpoint(StoredRun({}, checkpoint=stored))
    best["joins"] = stored["joins"]
    torch.save(best, "run/checkpoints/best.pt")
    assert "joined" in own("evaluate", "run", "--trust").out


def test_a_fault_that_only_joined_text_shows(own):
    arguments = harness.arguments("ptb", "task._target_=mine.ForgetsFarIn")
    assert broken(own("check", *arguments).out) == {}
    out = own("check", *arguments, "batching=stateful").out
    assert list(broken(out)) == ["joined text has the same loss in windows as whole"]


def test_a_run_notices_an_edit_to_its_reader_although_its_cache_is_there(own, tmp_path):
    arguments = ["--config-dir=conf", "dataset=bits", "trainer.epochs=1", "hydra.run.dir=run"]
    own(*arguments)
    (tmp_path / "mine.py").write_text(OWN_CODE + "# This changes no array.")
    del sys.modules["mine"]
    assert own(*arguments).code == 0
    (tmp_path / "mine.py").write_text(OWN_CODE.replace("bits.cumsum()", "bits.cumsum() / 2"))
    del sys.modules["mine"]
    assert "has been edited" in own(*arguments).err
