"""Values that parts log: each real token of a step counts once, however the step is run."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import seqexp
from seqexp.models.aux_losses import AuxLosses, collecting
from seqexp.tasks.heads.next_symbol import NextSymbolHead
from seqexp.training import divider
from seqexp.training.journal import Journal
from seqexp.training.progress import add_logged
from seqexp.training.run import run
from tests import harness
from tests.contracts.test_reproducibility import history

pytestmark = [
    pytest.mark.usefixtures("without_pictures"),
    pytest.mark.filterwarnings("ignore:None of the inputs"),
]


class Logging(seqexp.Backbone):
    output_size = 8

    def __init__(self, input_size, reentrant=None, name="two"):
        super().__init__()
        self.layer, self.reentrant, self.name = nn.Linear(input_size, 8), reentrant, name

    def block(self, x, lengths):
        y = self.layer(x).tanh()
        ones = 1 + 0 * y[..., 0]
        seqexp.log_value(self.name, 2 * ones, lengths)
        self.add_loss(0.5 * ones, lengths)
        return y

    def forward(self, x, lengths, state=None):
        if self.reentrant is None:
            return self.block(x, lengths), lengths, None
        return checkpoint(self.block, x, lengths, use_reentrant=self.reentrant), lengths, None


class LoggingHead(NextSymbolHead):
    def loss(self, y, batch):
        seqexp.log_value("two", 2 + 0 * y[:, 0])
        return super().loss(y, batch)


def assert_counted_once(folder, monkeypatch, *case, calls=1, **keys):
    counts, record = [], Journal._record

    def counting(self, progress, split, values, logged):
        counts.append(logged.get("two", [0, 0])[1])
        record(self, progress, split, values, logged)

    monkeypatch.setattr(Journal, "_record", counting)
    settings = "trainer.epochs=1", "trainer.baselines=false", "trainer.check=false"
    experiment = harness.experiment(*case, *settings)
    result = run(replace(experiment, backbone=partial(Logging, **keys)), folder)
    assert sum(counts) == calls * result["tokens"]
    train, valid = history(folder)
    assert train["two"] == 2 and "two" not in valid
    assert train["aux_loss"] * train["targets"] == pytest.approx(0.5 * result["tokens"])


@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize(
    "case",
    [
        ("ptb", "batching=padded", "trainer.accumulate=2"),
        ("ptb", "batching=padded", "trainer.recompute_window=3"),
        ("tidigits", "batching=stateful"),
        ("tidigits", "batching=padded", "trainer.recompute_window=3"),
    ],
    ids=" ".join,
)
def test_under_recomputation_and_checkpoints(case, reentrant, tmp_path, monkeypatch):
    assert_counted_once(tmp_path, monkeypatch, *case, reentrant=reentrant)


def test_when_the_memory_runs_out_in_a_steps_second_part(tmp_path, monkeypatch):
    forward, calls = Logging.forward, []

    def failing(self, *arguments):
        output = forward(self, *arguments)
        calls.append(torch.is_grad_enabled())
        if calls[-1] and sum(calls) == 6:
            raise torch.OutOfMemoryError
        return output

    monkeypatch.setattr(Logging, "forward", failing)
    monkeypatch.setattr(divider, "free_memory", lambda _: 200_000)
    assert_counted_once(tmp_path, monkeypatch, "ptb", "batching=padded", "trainer.accumulate=2")
    assert "The memory ran out" in (tmp_path / "train.log").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [None, False])
def test_in_one_compiled_graph_with_filler_rows(reentrant, tmp_path, monkeypatch):
    compile_, graphs = torch.compile, []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda f, **_: compile_(f, backend=backend, fullgraph=True)
    )
    case = "ptb", "batching=padded", "trainer.compile=true"
    case += (f"task._target_={__name__}.LoggingHead",)
    assert_counted_once(tmp_path, monkeypatch, *case, calls=2, reentrant=reentrant)
    assert graphs


def test_a_value_is_a_mean_over_entries_and_only_a_block_collects_it():
    with collecting() as logged:
        seqexp.log_value("x", 100.0)
        with AuxLosses():
            for values in (1, torch.tensor(2.0), torch.full((2, 3, 2), 3), torch.ones(0)):
                seqexp.log_value("x", values)
    assert add_logged({}, logged) == {"x": [39, 14]}


def test_a_compiled_pass_hands_on_only_its_real_rows():
    with collecting() as logged, AuxLosses():
        with AuxLosses() as compiled:
            seqexp.log_value("rows", torch.tensor([10.0, 0, 0, 0, 10, 10, 10, 10]))
            seqexp.log_value("experts", torch.tensor([1.0, 2, 3]))
        compiled.hand_on(lambda tensor: tensor[: len(tensor) // 2], count=8)
    assert add_logged({}, logged) == {"rows": [10, 4], "experts": [6, 3]}


def test_a_value_cannot_take_the_place_of_the_loss(tmp_path):
    experiment = replace(harness.experiment("ptb"), backbone=partial(Logging, name="loss"))
    with pytest.raises(seqexp.SeqexpError, match="A train line has loss already"):
        run(experiment, tmp_path)
