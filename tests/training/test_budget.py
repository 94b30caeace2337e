"""A budget in tokens, validation by steps, and the gradient's norm."""

import pytest

from seqexp import SeqexpError
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training import trainer
from seqexp.training.evaluation import Evaluation
from seqexp.training.optim import Updater
from seqexp.training.run import run
from tests import harness
from tests.contracts.test_reproducibility import history, run_with_snapshots


def train(folder, *overrides):
    return run(harness.experiment("ptb", "trainer.log_every=1", *overrides), folder)


def lines(folder, split):
    return [line for line in history(folder) if line["split"] == split]


@pytest.fixture(scope="module")
def two_epochs(tmp_path_factory):
    """Six steps each."""
    folder = tmp_path_factory.mktemp("epochs")
    return folder, train(folder)


def test_a_budget_of_whole_epochs_is_the_same_run(two_epochs, tmp_path):
    folder, result = two_epochs
    train(tmp_path, f"trainer.total_tokens={result['tokens']}", "trainer.epochs=1")
    assert history(tmp_path) == history(folder)


@pytest.mark.parametrize("epochs", [0.6, 2.4])
def test_the_budget_ends_the_run_and_spans_the_schedule(epochs, two_epochs, tmp_path):
    total = int(epochs * two_epochs[1]["tokens"] / 2)
    schedule = ["optim.schedule=linear", "optim.warmup=0", "optim.lr=0.01"]
    result = train(tmp_path, f"trainer.total_tokens={total}", *schedule)
    steps = lines(tmp_path, "train")
    ends = [0, *(line["tokens"] for line in steps)]
    assert ends[-2] < total <= ends[-1] == result["tokens"]
    middles = [(ends[i] + min(ends[i + 1], total)) / 2 for i in range(len(steps))]
    assert [s["lr"] for s in steps] == pytest.approx([0.01 * (1 - m / total) for m in middles])
    assert result["status"] == "finished"
    assert lines(tmp_path, "valid")[-1]["step"] == result["steps"]
    lowest = min(line["loss"] for line in lines(tmp_path, "valid"))
    assert Checkpoints(tmp_path).load_last()["progress"]["best"]["loss"] == lowest
    assert "displaced" not in Checkpoints(tmp_path).load_best()


@pytest.mark.parametrize("strategy", ["bucketed", "stateful"])
def test_validating_changes_no_weight(strategy, tmp_path):
    usual = train(tmp_path / "usual", f"batching={strategy}")
    often = train(tmp_path / "often", f"batching={strategy}", "trainer.validate_every=5")
    assert often["weights_sha256"] == usual["weights_sha256"]
    validated = [line["step"] for line in lines(tmp_path / "often", "valid")]
    assert validated == [*range(5, often["steps"], 5), often["steps"]]


def test_the_best_checkpoint_and_patience_follow_the_validations(tmp_path, monkeypatch):
    losses = iter([3.0, 2.0, 0.5, 2.5, 2.0, 1.0])

    def scripted(*_):
        ample = {"targets": [1] * 100}
        return Evaluation({}, ample, dict.fromkeys(["loss", "perplexity"], next(losses)))

    monkeypatch.setattr(trainer, "evaluate", scripted)
    settings = ["trainer.validate_every=2", "trainer.patience=2"]
    # The pause has the best loss of all, and is forgotten when the run goes on.
    assert train(tmp_path, *settings, "trainer.max_steps=5")["best_step"] == 5
    result = train(tmp_path, *settings)
    assert (result["steps"], result["best_step"]) == (8, 4)


@pytest.mark.parametrize("strategy", ["packed", "stateful"])
def test_resume_from_every_step(strategy, two_epochs, tmp_path, monkeypatch):
    experiment = harness.experiment(
        "ptb",
        f"batching={strategy}",
        "batching.batch_size=8",
        f"trainer.total_tokens={int(0.8 * two_epochs[1]['tokens'])}",
        "trainer.validate_every=2",
        "trainer.checkpoint_every=1",
        "trainer.log_every=3",
    )
    whole, snapshots = run_with_snapshots(experiment, tmp_path, monkeypatch)
    assert len(snapshots) > whole["steps"] >= 4

    monkeypatch.setattr(Checkpoints, "save_last", lambda self, content: None)
    for snapshot in snapshots:
        resumed = run(experiment, snapshot)
        for key in ("weights_sha256", "steps", "best_step", "valid", "test"):
            assert resumed[key] == whole[key]
        assert history(snapshot) == history(tmp_path / "whole")


def test_a_budget_may_only_grow(tmp_path):
    first = train(tmp_path, "trainer.total_tokens=40")
    for other in ("30", "null"):
        with pytest.raises(SeqexpError, match="total_tokens was 40"):
            train(tmp_path, f"trainer.total_tokens={other}")
    assert train(tmp_path, "trainer.total_tokens=120")["tokens"] >= 120 > first["tokens"]


def test_a_best_checkpoint_from_within_the_first_epoch_is_not_overwritten(tmp_path):
    train(tmp_path, "trainer.validate_every=1", "trainer.total_tokens=80")
    checkpoints = Checkpoints(tmp_path)
    for file in (checkpoints.last, checkpoints.previous, tmp_path / "result.json"):
        file.unlink()
    with pytest.raises(SeqexpError, match=r"no last\.pt"):
        train(tmp_path, "trainer.validate_every=1", "trainer.total_tokens=80")


def test_the_log_has_the_mean_norm_before_clipping(tmp_path, monkeypatch):
    step, norms = Updater.step, []

    def watched(self, rate):
        norms.append(float(self.gradient.norm()))
        return step(self, rate)

    monkeypatch.setattr(Updater, "step", watched)
    train(tmp_path, "trainer.log_every=3", "optim.clip=0.001")
    means = [sum(norms[start : start + 3]) / 3 for start in range(0, 12, 3)]
    assert [line["grad_norm"] for line in lines(tmp_path, "train")] == pytest.approx(means, 1e-5)
