"""What a run refuses of a user's parts before it trains them, and what it must let pass."""

import random
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import seqexp
from seqexp.config.assembly import assemble
from seqexp.data.cache import prepare
from seqexp.models.bilstm import BiLSTM
from seqexp.models.lstm import LSTM
from seqexp.tasks.encoders.symbols import SymbolEncoder
from seqexp.tasks.heads.next_symbol import NextSymbolHead
from seqexp.training import quick_check
from seqexp.training.device import Machine
from seqexp.training.evaluation import presented
from seqexp.training.quick_check import check_users_parts
from seqexp.training.run import run
from tests import harness
from tests.checks import gallery
from tests.checks.gallery import SIZE, Recurrent, real

TEXT, SPEECH = ("ptb",), ("tidigits",)
WINDOWS = ("ptb", "batching=stateful")
AHEAD, PADDING, STATE = "looks ahead", "lets padding or other rows", "loses its state"


def check(experiment):
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    check_users_parts(experiment, presented(data, task.objective), task, Machine())


def with_backbone(kind, case):
    return replace(harness.experiment(*case), backbone=partial(kind))


def name(value):
    return getattr(value, "__name__", "")


class PeeksFaintly(Recurrent):
    def recur(self, x, state):
        return super().recur(x + 0.01 * functional.pad(x, (0, 0, -1, 1)), state)


class PeeksBehindZeroLayers(Recurrent):
    def __init__(self, input_size):
        super().__init__(input_size)
        self.branch = nn.Sequential(nn.Linear(SIZE, SIZE), nn.Tanh(), nn.Linear(SIZE, SIZE))
        for parameter in self.branch.parameters():
            nn.init.zeros_(parameter)

    def recur(self, x, state):
        return super().recur(x, state) + self.branch(x.roll(-1, 1))


class PeeksAmidNoise(PeeksFaintly):
    def recur(self, x, state):
        return functional.dropout(super().recur(x, state), 0.3)


class PeeksWhenPacked(LSTM):
    def forward_packed(self, x, packing, state=None):
        last = torch.from_numpy(packing.positions + 1 == packing.lengths[packing.sequences])
        return super().forward_packed(x + x.roll(-1, 0) * ~last[:, None], packing, state)


class CrossesPackedSequences(LSTM):
    def forward_packed(self, x, packing, state=None):
        return super().forward(x[None], packing.offsets[-1:])[0][0], None


class ClaimsToBeCausal(BiLSTM):
    causal = True


class ForgetsBatchFirst(Recurrent):
    def recur(self, x, state):
        return super().recur(x.transpose(0, 1), None).transpose(0, 1)


class Experts(Recurrent):
    """Its experts have a capacity in training, and its balancing loss counts the padding."""

    def __init__(self, input_size):
        super().__init__(input_size)
        self.router = nn.Linear(SIZE, 4)
        self.experts = nn.ModuleList(nn.Linear(SIZE, SIZE) for _ in range(4))

    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        probs = self.router(y).softmax(dim=-1)
        self.add_loss(probs.mean(dim=(0, 1)).square().sum().expand(y.shape[:2]), lengths)
        mixed = torch.zeros_like(y)
        for index, expert in enumerate(self.experts):
            chosen = (probs.topk(2).indices == index).any(dim=-1)
            if self.training:
                chosen &= chosen.flatten().cumsum(0).view_as(chosen) <= chosen.numel() // 3
            mixed[chosen] += probs[chosen][:, index, None] * expert(y[chosen])
        return mixed, lengths, state


class RoundsByShape(Recurrent):
    """As a kernel in half precision does, whose order of summing depends on the batch."""

    def recur(self, x, state):
        y = super().recur(x, state)
        return (y * (1 + 1e-6 * (x.shape[0] + x.shape[1] % 3))).bfloat16().float()


class Samples(Recurrent):
    def forward(self, x, lengths, state=None):
        y, lengths, state = super().forward(x, lengths, state)
        return y + 0.1 * torch.randn_like(y) + random.random() + np.random.rand(), lengths, state


class PacksItsRows(Recurrent):
    """Its output is only as wide as the longest row."""

    carries_state = False

    def forward(self, x, lengths, state=None):
        packed = pack_padded_sequence(self.embed(x), lengths, True, enforce_sorted=False)
        return pad_packed_sequence(self.rnn(packed)[0], True)[0], lengths, None


class TakesOneWindowAtOnce(Recurrent):
    def recur(self, x, state):
        return super().recur(x * torch.ones(4)[torch.arange(x.shape[1]), None], state)


@pytest.mark.parametrize(
    ("kind", "case", "message"),
    [
        (gallery.PeeksBehindAZeroGate, TEXT, AHEAD),
        (gallery.WrapsAroundInItsFFT, TEXT, AHEAD),
        (gallery.HasAMaskThatIsOffByOne, TEXT, AHEAD),
        (gallery.HasAMaskThatIsOffByOne, (*TEXT, "batching.batch_size=1"), AHEAD),
        (gallery.IsCausalOnlyBetweenBlocks, TEXT, AHEAD),
        (gallery.IsCausalOnlyInEvaluation, TEXT, "looks ahead when it trains"),
        (gallery.ScalesByTheLength, TEXT, AHEAD),
        (PeeksFaintly, WINDOWS, AHEAD),
        (PeeksFaintly, ("hawkes",), AHEAD),
        (PeeksFaintly, ("handwriting",), AHEAD),
        (PeeksBehindZeroLayers, (*TEXT, "batching=packed"), AHEAD),
        (PeeksAmidNoise, TEXT, AHEAD),
        (PeeksWhenPacked, (*TEXT, "batching=packed"), AHEAD),
        (ClaimsToBeCausal, TEXT, AHEAD),
        (CrossesPackedSequences, (*SPEECH, "batching=packed"), PADDING),
        (gallery.AveragesZeroedPadding, SPEECH, PADDING),
        (gallery.ReversesThePaddingToo, SPEECH, PADDING),
        (gallery.ReversesThePaddingToo, ("documents",), PADDING),
        (gallery.LeaksBetweenPackedSequences, SPEECH, PADDING),
        (ForgetsBatchFirst, SPEECH, PADDING),
        (gallery.CachesItsStateOnItself, SPEECH, "from one batch to the next"),
        (gallery.IgnoresTheState, WINDOWS, STATE),
        (gallery.IgnoresTheState, (*SPEECH, "batching=chunked"), STATE),
        (gallery.IgnoresTheState, (*SPEECH, "trainer.state_passing=0.5"), STATE),
        (gallery.DropsItsConvolutionsHistory, WINDOWS, STATE),
        (gallery.LearnsItsFirstState, WINDOWS, STATE),
        (gallery.CountsPositionsFromEachWindow, WINDOWS, STATE),
        (gallery.SharesOnePositionAmongRows, WINDOWS, STATE),
        (gallery.PutsLayersFirstInItsState, WINDOWS, "rows first"),
    ],
    ids=name,
)
def test_a_fault_that_the_run_would_meet_is_named(kind, case, message):
    with pytest.raises(seqexp.SeqexpError, match=message):
        check(with_backbone(kind, case))


@pytest.mark.parametrize(
    ("kind", "case"),
    [
        (PeeksWhenPacked, (*TEXT, "batching=padded")),
        (ClaimsToBeCausal, SPEECH),
        (gallery.IgnoresTheState, TEXT),
        (gallery.IgnoresTheState, (*WINDOWS, "batching.carry=false", "trainer.eval_reset_every=4")),
        (gallery.LearnsItsFirstState, (*TEXT, "batching=chunked")),
        (gallery.ReversesThePaddingToo, (*SPEECH, "batching.batch_size=1")),
        (PeeksFaintly, (*TEXT, "trainer.check=false")),
        (TakesOneWindowAtOnce, WINDOWS),
    ],
    ids=name,
)
def test_what_the_run_does_not_need_is_not_asked(kind, case):
    check(with_backbone(kind, case))


@pytest.mark.parametrize(
    "kind",
    [
        *gallery.SOUND,
        *(gallery.NormalisesOverPadding, gallery.NormalisesOverTheFutureInTraining),
        *(gallery.KeepsItsStateInHalfPrecision, Experts, RoundsByShape, Samples, PacksItsRows),
    ],
    ids=name,
)
def test_a_sound_backbone_passes(kind):
    cases = [SPEECH]
    if kind.carries_state:
        cases.append((*SPEECH, "batching=stateful"))
    if kind.causal and kind is not gallery.Subsampling:
        cases += [TEXT, (*TEXT, "batching=packed"), *([WINDOWS] if kind.carries_state else [])]
    for case in cases:
        check(with_backbone(kind, case))


@harness.each_case(
    harness.cases() | {f"model={m}": ("tidigits", f"model={m}") for m in harness.options("model")}
)
def test_our_parts_would_pass_as_a_users(case, monkeypatch, caplog):
    monkeypatch.setattr(quick_check, "is_users", lambda kind: kind is not None)
    strategies = ["padded", "packed"]
    if harness.experiment(*case).carries_state:
        strategies.append("stateful")
    for strategy in strategies:
        check(harness.experiment(*case, f"batching={strategy}"))
    assert caplog.text.count("passes the checks") == len(strategies)


class PeekingEncoder(SymbolEncoder):
    def forward(self, batch, state):
        x, lengths, state = super().forward(batch, state)
        return x + x.roll(-1, 1) * real(x, lengths - 1), lengths, state


class PeekingHead(NextSymbolHead):
    def score(self, y, batch):
        return super().score(y.roll(-1, 0), batch)


class AveragingHead(seqexp.SequenceHead):
    predicts = seqexp.kinds.Class

    def __init__(self, target, size):
        super().__init__()
        self.out = nn.Linear(size, 1)

    def loss(self, y, lengths, batch):
        return self.out(y.mean(dim=1))[:, 0].square()

    def targets(self, corpus):
        return np.ones(len(corpus), int)


class Undeclared(seqexp.TokenTask):
    """It does not say that it predicts the next token."""

    codec_type = seqexp.Codec

    def __init__(self, codec, backbone):
        super().__init__()
        self.embedding, self.backbone = nn.Embedding(len(codec.symbols), 3), backbone(3)

    def forward(self, batch, state):
        return self.backbone(self.embedding(batch["inputs"]), batch.lengths, state)

    def loss(self, y, batch):
        return (y[:, 0] - batch.real("targets")) ** 2


@pytest.mark.parametrize(
    ("case", "parts", "message"),
    [
        (TEXT, {"encoder": PeekingEncoder}, AHEAD),
        (TEXT, {"task": PeekingHead}, AHEAD),
        (("arrays",), {"task": AveragingHead}, PADDING),
        (("arrays", "batching=stateful"), {"task": AveragingHead}, PADDING),
        (TEXT, {"task": Undeclared, "model": ClaimsToBeCausal}, "set causal = False"),
    ],
)
def test_encoders_heads_and_tasks_are_checked_too(case, parts, message):
    config = harness.config(*case)
    config |= {group: {"_target_": f"{__name__}.{kind.__name__}"} for group, kind in parts.items()}
    with pytest.raises(seqexp.SeqexpError, match=message) as caught:
        check(assemble(config))
    assert all(kind.__name__ in str(caught.value) for kind in parts.values())


@cache
def pretrained():
    return nn.BatchNorm1d(SIZE)


class Impressionable(Samples):
    """Each call leaves a trace: in the generators, an attribute, and a module that copies share."""

    def __init__(self, input_size):
        super().__init__(input_size)
        self.norm, self.calls = pretrained(), 0

    def recur(self, x, state):
        self.calls += self.training
        return super().recur(self.norm(x.mT).mT + self.calls, state)


@pytest.mark.usefixtures("without_pictures")
def test_the_check_changes_nothing_in_the_run(tmp_path, caplog):
    def trained(checked):
        pretrained.cache_clear()
        random.seed(0)
        np.random.seed(0)
        case = *WINDOWS, "trainer.max_steps=3", f"trainer.check={checked}"
        result = run(with_backbone(Impressionable, case), tmp_path / checked)
        return result["weights_sha256"], result["test"]["loss"]

    assert trained("true") == trained("false")
    assert caplog.text.count("passes the checks") == 1


class Peeking(LSTM):
    def forward(self, x, lengths, state=None):
        return super().forward(x + x.roll(-1, 1), lengths, state)


def test_a_run_stops_before_its_first_step(cli, tmp_path):
    arguments = harness.arguments("ptb", f"model._target_={__name__}.Peeking", "hydra.run.dir=run")
    code, _, err = cli(*arguments)
    assert code == 1
    assert "Peeking looks ahead" in err
    assert "Traceback" not in err
    assert not list(tmp_path.glob("run/**/*.pt"))


class WrapsAnLSTM(seqexp.Backbone):
    """Its state has the layers first, which matters only under windows."""

    def __init__(self, input_size, **_):
        super().__init__()
        self.rnn, self.output_size = nn.LSTM(input_size, SIZE, 2, batch_first=True), SIZE

    def forward(self, x, lengths, state=None):
        y, state = self.rnn(x, state)
        return y, lengths, state


@pytest.mark.usefixtures("without_pictures")
def test_a_state_that_the_run_did_not_need_is_no_bar_to_sampling(tmp_path):
    arguments = harness.arguments("ptb", f"model._target_={__name__}.WrapsAnLSTM")
    model = seqexp.fit(*arguments, "trainer.max_steps=1", run_dir=tmp_path)
    # With as many rows as layers, the state is handed back. With fewer, each prefix runs again.
    one, two = (model.sample("the", count=count, max_length=12) for count in (1, 2))
    assert one[0] == two[0]
