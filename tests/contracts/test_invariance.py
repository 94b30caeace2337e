"""Promise 2: neither the strategy nor the padding changes what a model computes."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from seqexp.batching.batch import Batch
from seqexp.checks.backbone import check_backbone
from seqexp.checks.task import check_task
from seqexp.config.assembly import assemble_strategy
from seqexp.data.cache import prepare
from seqexp.models.lstm import LSTM
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.device import Machine
from seqexp.training.evaluation import evaluate, presented
from seqexp.training.lanes import Lanes
from seqexp.training.run import run
from tests import harness

CASES = harness.cases() | {
    f"tidigits-{model}": ("tidigits", f"model={model}") for model in harness.options("model")
}
FULL_ATTENTION = "model=transformer", "model.context=null"
CASES |= {f"{name}-full-attention": (name, *FULL_ATTENTION) for name in ("tidigits", "ptb")}


def broken(experiment):
    data = prepare(experiment.reader)
    findings = check_task(experiment, data.codec, data.splits["train"])
    return {finding.claim: finding.gap for finding in findings if not finding.holds}


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(model, marks=() if model == ("model=lstm",) else pytest.mark.slow)
        for model in [*((f"model={name}",) for name in harness.options("model")), FULL_ATTENTION]
    ],
    ids=" ".join,
)
def test_backbone(model):
    findings = list(check_backbone(harness.experiment("tidigits", *model).backbone))
    assert len(findings) >= 3
    assert [finding for finding in findings if not finding.holds] == []


@harness.each_case(CASES)
def test_task(case):
    assert broken(harness.experiment(*case)) == {}


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("dataset", harness.options("dataset"))
def test_a_checkpoint_has_one_loss_under_every_strategy(dataset, tmp_path):
    experiment = harness.experiment(dataset)
    expected = run(experiment, tmp_path)["test"]
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    task.load_state_dict(Checkpoints(tmp_path).load_best()["weights"])
    data = presented(data, task.objective)
    for name in harness.options("batching"):
        config = harness.config(dataset, f"batching={name}")
        config["batching"] |= {"batch_size": 3, "window": 3, "join": False}
        test = evaluate(task, data.splits["test"], data.codec, assemble_strategy(config), Machine())
        assert test.summary["loss"] == pytest.approx(expected["loss"], rel=1e-5, abs=1e-6)
        assert test.summary["targets"] == expected["targets"]


def test_joined_text_is_labelled_as_the_exception(tmp_path):
    joined = run(harness.experiment("ptb", "batching=stateful"), tmp_path / "joined")
    apart = run(harness.experiment("ptb", "batching=stateful", "batching.join=false"), tmp_path)
    assert joined["test"]["joined"] is True
    assert "joined" not in apart["test"]
    assert joined["test"]["targets"] == apart["test"]["targets"]


def test_a_lane_that_is_not_reset_is_caught(monkeypatch):
    monkeypatch.setattr(Lanes, "take", lambda self, b: self.select(b.tensor(b.rows.lane)))
    assert "the evaluation loss is the same under every strategy" in broken(
        harness.experiment("tidigits")
    )


def test_a_mean_over_padding_is_caught():
    class Centred(LSTM):
        def forward(self, x, lengths, state=None):
            return super().forward(x - x.mean(dim=1, keepdim=True), lengths, state)

    experiment = replace(harness.experiment("ptb"), backbone=partial(Centred, hidden_size=8))
    assert "padding changes no loss, gradient or statistic" in broken(experiment)


def test_noise_that_differs_between_the_two_passes_is_caught(monkeypatch):
    def unkeyed(batch, purpose, counters):
        return torch.randint(1 << 30, (len(batch), counters.shape[-1])).numpy()

    monkeypatch.setattr(Batch, "random", unkeyed)
    assert "in training, windows see the noise that the whole saw" in broken(
        harness.experiment("tidigits")
    )
