"""Promise 4: a pairing trains, or is refused before any data is read.

test_coverage.py trains every dataset and task under every strategy.
"""

import json
import re
from contextlib import nullcontext
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

from seqexp import Bucketed, Chunked, Padded, SeqexpError, Stateful
from seqexp.checks.task import check_task
from seqexp.data.cache import prepare
from seqexp.metrics.definitions import summarise
from seqexp.models.bilstm import BiLSTM
from seqexp.runs.directory import to_json
from seqexp.training.device import Machine
from seqexp.training.evaluation import evaluate, presented, score
from seqexp.training.results import Baselines
from seqexp.training.run import run
from seqexp.training.steps import make_step
from tests import harness

REFUSED = set(product(("bilstm", "bitransformer", "conformer"), ("chunked", "stateful")))


def refusal(*case):
    """The message for a pairing whose data does not exist, so that reading it would fail."""
    with pytest.raises(SeqexpError) as error:
        harness.experiment(*case, "dataset.root=/no/such/data")
    return str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", harness.options("batching"))
@pytest.mark.parametrize("model", harness.options("model"))
def test_every_model_trains_or_names_a_pairing_that_does(model, strategy, tmp_path):
    case = ["tidigits", f"model={model}", f"batching={strategy}", "trainer.max_steps=3"]
    if (model, strategy) in REFUSED:
        message = refusal(*case)
        assert "cannot carry state" in message
        case.append(re.search(r"Use (\w+=\w+)", message)[1])
    assert run(harness.experiment(*case), tmp_path)["steps"] == 3


def test_a_model_that_looks_ahead_may_not_predict_the_next_token():
    assert re.search("looks ahead.*Use model=lstm", refusal("ptb", "model=bilstm"))


def test_a_task_for_other_data_is_refused():
    assert "Use task=lm" in refusal("ptb", "task=ctc")


def test_a_missing_refusal_is_caught(monkeypatch):
    monkeypatch.setattr(BiLSTM, "carries_state", True)
    with pytest.raises(pytest.fail.Exception):
        refusal("tidigits", "model=bilstm", "batching=stateful")


def pairings():
    """Each encoder with each head that suits it, on each family of data that has both."""
    for dataset in sorted({*harness.options("dataset")} - {"ptb", "tidigits", "hawkes"}):
        for task in (t for t in harness.options("task") if harness.suits(dataset, f"task={t}")):
            suited = (f"encoder={name}" for name in harness.options("encoder"))
            encoders = [e for e in suited if harness.suits(dataset, f"task={task}", e)]
            for encoder in encoders or ["encoder=null"]:
                yield pytest.param(dataset, task, encoder, id=f"{dataset}-{task}-{encoder[8:]}")


PAIRINGS = list(pairings())


@pytest.mark.slow
@pytest.mark.parametrize(("dataset", "task", "encoder"), PAIRINGS)
def test_every_encoder_works_with_every_head_under_every_strategy(dataset, task, encoder, tmp_path):
    case = dataset, f"task={task}", encoder, *harness.labels_for(dataset, task)
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    train = data.splits["train"].head(8)
    assert [f for f in check_task(experiment, data.codec, train) if not f.holds] == []
    data = presented(data, experiment.build_task(data.codec).objective)
    train, test = data.splits["train"].head(8), data.splits["test"]

    for strategy in (Padded, Bucketed, partial(Chunked, window=4), partial(Stateful, window=4)):
        model, plan = (
            experiment.build_task(data.codec).train(),
            strategy(batch_size=4).plan(train.lengths),
        )
        epoch = make_step(model, train, plan, Machine(), seed=0, epoch=0)
        assert (
            sum(int(epoch.backward(rows).targets) for rows in plan)
            == model.objective.targets(train).sum()
        )
        assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())

    result = evaluate(model, test, data.codec, experiment.strategy, Machine())
    _, baseline = model.objective.baseline(data.splits["train"], test)
    assert experiment.monitor in summarise(
        model.objective.metrics, {"targets": model.objective.targets(test), **baseline}
    )
    baselines = Baselines(model.objective, data)
    assert baselines.warnings == []
    for outputs in baselines.outputs.values():
        assert {len(column) for column in outputs.values()} == {len(test)}
        assert np.isfinite(outputs.get("loss", 0)).all()
    to_predict = partial(score, model, test, experiment.strategy, Machine())
    refused = pytest.raises(SeqexpError, match="init_from") if task == "masked" else nullcontext()
    with torch.no_grad(), refused:
        lines = to_json(list(model.objective.predict(test, to_predict)))
        assert len(json.loads(lines)) == len(test)
    assert experiment.monitor in result.summary


def test_those_pairings_are_the_manuals():
    documented, datasets = set(), []
    manual = (harness.REPOSITORY / "docs" / "tasks.md").read_text()
    for row in manual.split("| `task=` |")[1].split("\n\n")[0].splitlines()[2:]:
        tasks, _, listed = (re.findall(r"`(\w+)`", cell) for cell in row.split("|")[1:4])
        datasets = listed or datasets
        documented |= {(dataset, task) for dataset in datasets for task in tasks}
    assert {pairing.values[:2] for pairing in PAIRINGS} == documented


def test_those_pairings_cover_every_task_and_encoder():
    _, tasks, encoders = map(set, zip(*(pairing.values for pairing in PAIRINGS), strict=True))
    assert tasks == {*harness.options("task")}
    assert encoders == {f"encoder={name}" for name in ("null", *harness.options("encoder"))}


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (("tagged", "task=ctc"), "needs a string of labels .* Use .*task=tagging"),
        (("speech", "task=hierarchical"), "needs sentences, .* task=classification"),
        (("events", "task=masked"), "needs symbols, sentences, frames or table rows to hide"),
        (("speech", "encoder=words"), "reads symbols, .* Use encoder=frames or encoder=null"),
        (("text", "encoder=characters"), "reads words, .* Use encoder=words or"),
        (("documents", "encoder=words"), "reads symbols, .* Use encoder=null"),
    ],
)
def test_a_pairing_without_a_meaning_is_refused_with_those_that_have_one(case, message):
    assert re.search(message, refusal(*case))
