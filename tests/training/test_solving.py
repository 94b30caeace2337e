"""Runs whose output layer is solved in closed form."""

import numpy as np
import pandas as pd
import pytest
import torch

import seqexp
from seqexp import SeqexpError
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.runs.checkpoints import Checkpoints
from seqexp.runs.directory import RunDirectory
from seqexp.tasks.heads.classes import ClassHead
from seqexp.training.run import run
from seqexp.training.trainer import Trainer
from tests import harness
from tests.contracts.test_scale import torchrun

pytestmark = pytest.mark.usefixtures("without_pictures")

BASELINE = "random convolutions, ridge"


def waves(folder, label=lambda fast, large: 2 * fast + large):
    """Slow and fast waves of unequal lengths, in sizes that are 1,000 times apart."""
    random, series, labels = np.random.default_rng(0), [], []
    for number in range(100):
        fast, large = number % 2, number // 2 % 2
        angles = random.uniform(0, 7) + np.arange(random.integers(30, 50)) * (0.4 + 0.4 * fast)
        wave = np.sin(angles) + random.normal(0, 0.1, len(angles))
        wave[random.random(len(wave)) < 0.03] = np.nan
        series.append(wave * 1000**large * random.uniform(0.5, 2))
        labels.append(label(fast, large))
    splits = ["train"] * 60 + ["valid"] * 12 + ["test"] * 28
    arrays = {"values": np.concatenate(series), "lengths": list(map(len, series))}
    np.savez(folder / "waves.npz", **arrays, labels=labels, splits=splits)
    settings = ["model=rocket", "model.hidden_size=64", "trainer.baselines=false"]
    return [
        "dataset=arrays",
        f"dataset.root={folder / 'waves.npz'}",
        "trainer.device=cpu",
        *settings,
    ]


def train(folder, *overrides):
    return run(assemble(compose(list(overrides))), folder)


def weights(folder):
    return Checkpoints(folder).load_best()["weights"]


@pytest.mark.parametrize(
    ("task", "label", "metric"),
    [
        ("classification", lambda fast, large: 2 * fast + large, "accuracy"),
        ("regression", lambda fast, large: 50.5 + 10 * fast - 7 * large, "r2"),
        ("multilabel", lambda fast, large: [fast, large], "exact_match"),
    ],
)
def test_it_tells_both_the_shape_and_the_size_in_one_step(task, label, metric, tmp_path):
    result = train(tmp_path / "run", *waves(tmp_path, label), f"task={task}")
    assert result["test"][metric] > 0.9
    assert (result["steps"], result["tokens"]) == (1, result["splits"]["train"]["tokens"])


def test_every_strategy_and_a_stream_give_the_same_model(tmp_path):
    settings = [*waves(tmp_path), "batching.window=7", "trainer.epochs=3"]
    names = harness.options("batching")
    results = [train(tmp_path / name, *settings, f"batching={name}") for name in names]
    losses = [result["test"]["loss"] for result in results]
    assert losses == pytest.approx([losses[0]] * 5, rel=1e-4)

    model, x = seqexp.load(tmp_path / "padded"), 30 * np.sin(0.6 * np.arange(45))[:, None]
    stream = model.stream()
    for piece in np.split(x, [1, 2, 20]):
        stream.feed(piece)
    (expected,) = model.predict([x])
    assert stream.end()["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5)


@pytest.mark.parametrize("refit", ["false", "true"])
@pytest.mark.parametrize("tie", ["groups", "copies"])
def test_random_labels_of_subjects_give_no_confidence_about_new_ones(tie, refit, tmp_path):
    """A subject's series are alike, so each would be told from the others if it alone were out."""
    random, subjects = np.random.default_rng(0), np.arange(60).repeat(4)
    values = random.normal(size=(60, 25, 1))[subjects]
    splits = np.repeat(["train", "valid", "test"], [120, 24, 96])
    arrays = {"values": values, "labels": subjects % 2, "splits": splits}
    if tie == "groups":
        arrays |= {"values": values + random.normal(0, 0.05, values.shape), "groups": subjects}
    settings = waves(tmp_path)
    np.savez(tmp_path / "waves.npz", **arrays)
    result = train(tmp_path / "run", *settings, f"trainer.refit={refit}")
    assert result["test"]["loss"] < 0.8


def test_a_few_of_many_categories_are_told_apart_under_any_batching(tmp_path):
    random = np.random.default_rng(0)
    ids = np.arange(400).repeat(random.integers(5, 12, 400))
    pages = random.integers(60, size=len(ids))
    table = pd.DataFrame(
        {"id": ids, "time": range(len(ids)), "page": [f"page {page}" for page in pages]}
    )
    table["label"] = (np.bincount(ids, pages < 5) > 0)[ids]
    table["split"] = np.repeat(["train", "valid", "test"], [280, 20, 100])[ids]
    table.to_csv(tmp_path / "clicks.csv", index=False)
    settings = ["dataset=table", f"dataset.root={tmp_path / 'clicks.csv'}", *waves(tmp_path)[2:]]
    padded, stateful = (
        train(tmp_path / name, *settings, f"batching={name}", "batching.window=3")["test"]
        for name in ("padded", "stateful")
    )
    assert padded["accuracy"] > 0.95
    assert stateful["loss"] == pytest.approx(padded["loss"], rel=1e-3)


def test_a_refit_solves_again_on_both_splits_and_resumes_exactly(tmp_path, monkeypatch):
    settings = [*waves(tmp_path), "trainer.refit=true"]
    expected = train(tmp_path / "whole", *settings)
    first_stage = Checkpoints(tmp_path / "whole").load_best()["first_stage"]["weights"]
    assert (expected["refit"]["sequences"], expected["refit"]["steps"]) == (72, 1)
    for name in ("backbone.thresholds", "head.output.logits.weight"):
        assert not first_stage[name].equal(weights(tmp_path / "whole")[name])

    def save_and_die(self, step, save=Trainer._save):
        save(self, step)
        raise RuntimeError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_save", save_and_die)
        for _stage in range(2):
            with pytest.raises(RuntimeError, match="killed"):
                train(tmp_path / "killed", *settings)
    resumed = train(tmp_path / "killed", *settings)
    assert resumed["weights_sha256"] == expected["weights_sha256"]


@pytest.mark.slow
def test_two_processes_solve_what_one_does(tmp_path):
    settings = waves(tmp_path)
    expected = train(tmp_path / "one", *settings)["test"]["loss"]
    torchrun(2, [*settings, "hydra.run.dir=two"], tmp_path)
    two = RunDirectory(tmp_path / "two")
    assert two.read_json(two.result)["test"]["loss"] == pytest.approx(expected, rel=1e-4)


def test_a_linear_probe_changes_only_the_output_layer(tmp_path):
    settings = [*waves(tmp_path, lambda fast, large: large), "model=lstm", "trainer.max_steps=1"]
    before = train(tmp_path / "first", *settings)
    probe = [f"init_from={tmp_path / 'first'}", "trainer.solve=true"]
    after = train(tmp_path / "probe", *settings, *probe)
    old, new = weights(tmp_path / "first"), weights(tmp_path / "probe")
    changed = {name.rpartition(".")[0] for name in old if not torch.equal(old[name], new[name])}
    assert changed == {"head.output.logits"}
    assert after["test"]["loss"] < before["test"]["loss"] / 2


def test_random_convolutions_are_a_baseline_unless_they_are_the_model(tmp_path):
    settings = [*waves(tmp_path), "trainer.baselines=auto", "trainer.max_steps=1"]
    beside_lstm = train(tmp_path / "lstm", *settings, "model=lstm")["baselines"]
    assert {each["name"]: each["accuracy"] for each in beside_lstm}[BASELINE] == 1
    names = [each["name"] for each in train(tmp_path / "rocket", *settings)["baselines"]]
    assert names == [each["name"] for each in beside_lstm if each["name"] != BASELINE]


class OwnLoss(ClassHead):
    def loss(self, y, lengths, batch):
        return 2 * super().loss(y, lengths, batch)


@pytest.mark.parametrize("task", ["task=tagging", f"task._target_={__name__}.OwnLoss"])
def test_a_head_without_a_closed_form_trains_by_gradient_or_is_refused(task):
    assert harness.experiment("arrays", "model=rocket").solves
    assert not harness.experiment("arrays", "model=rocket", task).solves
    with pytest.raises(SeqexpError, match=r"no closed form.*freeze=\[backbone\]"):
        harness.experiment("arrays", task, "trainer.solve=true")
