"""A user's metrics, from the config to the checkpoint that they pick and the report."""

import json

import pytest

import seqexp
from seqexp.config.assembly import assemble
from seqexp.metrics import definitions
from seqexp.tasks.heads.next_symbol import NextSymbolHead
from seqexp.training.run import run
from tests import harness
from tests.contracts.test_reproducibility import history

pytestmark = pytest.mark.usefixtures("without_pictures")


@pytest.fixture(autouse=True)
def nothing_declared(monkeypatch):
    monkeypatch.setattr(definitions, "_declared", {})


def in_top(k, head, y, batch):
    best = head.output(head.projection(y)).topk(k).indices
    return (best == batch.real("targets")[:, None]).any(dim=1)


class TopK(seqexp.Metric):
    higher_is_better = rate = True

    def __init__(self, k: int = 2):
        self.k = k

    def score(self, head, y, batch):
        return in_top(self.k, head, y, batch)


class Right(seqexp.Metric):
    higher_is_better = True

    def measure(self, sequence):
        return sequence["prediction"] == sequence["reference"]


class Always(seqexp.Metric):
    higher_is_better = True

    def score(self, head, y, batch):
        return y.new_ones(len(y))


class Summed(Always):
    def score(self, head, y, batch):
        return super().score(head, y, batch).sum()


class NoDirection(seqexp.Metric):
    pass


class WithTop(NextSymbolHead):
    metrics = ("perplexity", "top")

    def score(self, y, batch):
        return super().score(y, batch) | {"top": in_top(2, self, y, batch)}


class WithDirection(WithTop):
    higher_is_better = {"top": True}  # noqa: RUF012


LEARNS = "ptb", "trainer.validate_every=2", "optim.lr=0.03", "trainer.significance=null"


def assert_picked_highest(folder):
    curve = [line["top"] for line in history(folder) if line["split"] == "valid"]
    result = json.loads((folder / "result.json").read_text())
    assert result["valid"]["top"] == max(curve) > min(curve)
    return result


def test_a_metric_picks_the_checkpoint_and_is_in_evaluate_and_the_report(cli, tmp_path):
    added = f"+metrics.top._target_={__name__}.TopK", "trainer.monitor=top"
    trained = cli(*harness.arguments(*LEARNS), *added, "hydra.run.dir=run")
    assert trained.code == 0, trained.err
    value = assert_picked_highest(tmp_path / "run")["test"]["top"]

    assert "--trust" in cli("evaluate", "run").err
    for strategy in ("padded", "chunked"):
        scored = cli("evaluate", "run", "--trust", f"batching={strategy}", "batching.window=3")
        assert json.loads(scored.out)["top"] == pytest.approx(value)
    definitions._declared.clear()
    assert f"{100 * value:.2f}" in cli("report", "run").out


def test_a_heads_own_metric_ranks_only_with_a_direction(tmp_path):
    def train(head, *overrides):
        config = harness.config(*LEARNS, f"task._target_={__name__}.{head}", *overrides)
        return run(assemble(config), tmp_path / head)

    with pytest.raises(seqexp.SeqexpError, match="whether higher or lower is better"):
        train("WithTop", "trainer.monitor=top")
    assert train("WithTop")["metrics"]["top"]["higher_is_better"] is None
    train("WithDirection", "trainer.monitor=top")
    assert_picked_highest(tmp_path / "WithDirection")


def with_metric(name, kind, *case):
    metrics = {name: {"_target_": f"{__name__}.{kind.__name__}"}}
    return assemble(harness.config(*case) | {"metrics": metrics})


def test_a_metric_of_the_outputs_applies_to_the_baselines_too(tmp_path):
    result = run(with_metric("right", Right, "table", "model=lstm"), tmp_path)
    for figures in (result["valid"], result["test"], *result["baselines"], *result["by_length"]):
        assert figures["right"] == pytest.approx(figures["accuracy"])


def test_only_tokens_with_a_target_are_scored(tmp_path):
    case = *harness.cases()["text-masked"], "trainer.epochs=0"
    result = run(with_metric("always", Always, *case), tmp_path)
    assert result["test"]["targets"] < result["splits"]["test"]["tokens"]
    assert result["test"]["always"] == 1


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("mine", NoDirection, "NoDirection needs higher_is_better"),
        ("mine", Summed, "needs an entry for each row of y"),
        ("accuracy", Right, "There is a figure accuracy already"),
        ("last", Always, "There is a figure last already"),
        ("reference", Right, "The outputs have a column reference already"),
    ],
)
def test_a_metric_that_would_mislead_is_refused(name, kind, message, tmp_path):
    with pytest.raises(seqexp.SeqexpError, match=message):
        run(with_metric(name, kind, "ptb"), tmp_path)
