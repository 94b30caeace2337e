"""Training again on the training and validation data together."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from seqexp import SeqexpError
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.cache import prepare
from seqexp.data.provenance import Provenance, with_validation
from seqexp.runs.checkpoints import Checkpoints, RefitCheckpoints, weights_sha256
from seqexp.runs.directory import RunDirectory
from seqexp.training import refit, trainer
from seqexp.training.evaluation import Evaluation, presented
from seqexp.training.interruption import Interruption
from seqexp.training.run import run
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")

SETTINGS = ["trainer.refit=true", "trainer.baselines=false", "trainer.log_every=1"]
FIGURES = ("weights_sha256", "steps", "best_step", "valid", "test")


def train(folder, *overrides, dataset="ptb"):
    return run(harness.experiment(dataset, *SETTINGS, *overrides), folder)


def curve(folder, name="refit_metrics.jsonl"):
    lines = RunDirectory(folder).read_lines(folder / name)
    return [line | {"seconds": 0} for line in lines if line["split"] == "train"]


def weights(folder):
    return Checkpoints(folder).load_best()["weights"]


def both_splits(*case):
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    return data, with_validation(experiment.reader, data, Provenance.of(experiment.reader, data))


def table(path, splits, repeated=()):
    """A sequence for each of `splits`. Each pair in `repeated` has the same inputs."""
    random = np.random.default_rng(0)
    values = random.normal(size=(len(splits), 5))
    for first, second in repeated:
        values[second] = values[first]
    frames = [
        pd.DataFrame({"id": n, "time": range(5), "x": x, "label": "ab"[n % 2], "split": split})
        for n, (x, split) in enumerate(zip(values, splits, strict=True))
    ]
    pd.concat(frames).to_csv(path, index=False)
    return f"dataset.root={path}"


@pytest.fixture(scope="module")
def refitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refitted")
    return folder, train(folder, "optim.ema=0.9")


def test_the_first_stage_is_the_run_without_a_refit(refitted, tmp_path):
    folder, result = refitted
    plain = train(tmp_path, "optim.ema=0.9", "trainer.refit=false")
    assert (result["valid"], result["best_step"]) == (plain["valid"], plain["best_step"])
    assert curve(folder, "metrics.jsonl") == curve(tmp_path, "metrics.jsonl")
    assert result["test"]["loss"] != plain["test"]["loss"]
    assert "refit" not in plain


def test_the_second_stage_is_a_run_on_both_splits(tmp_path):
    """The inputs are ids, so the two runs' codecs agree."""
    random = np.random.default_rng(0)
    parts = {name: random.integers(3, size=(8, 7)) for name in ("a", "b", "c", "test")}
    parts["a"][:4] = 0
    parts["a"][4:6] = 1

    def write(name, **splits):
        (tmp_path / name).mkdir()
        for split, rows in splits.items():
            np.savez(tmp_path / name / split, values=rows.ravel(), lengths=[7] * len(rows))
        return [f"dataset.root={tmp_path / name}", "task=lm", "optim.ema=0.9"]

    apart = write("apart", train=parts["a"], valid=parts["b"], test=parts["test"])
    merged = np.vstack([parts["a"], parts["b"]])
    together = write("together", train=merged, valid=parts["c"], test=parts["test"])
    once = "trainer.validate_every=1000"
    result = train(tmp_path / "refit", *apart, once, dataset="arrays")
    plain = train(tmp_path / "plain", *together, once, "trainer.refit=false", dataset="arrays")
    torch.testing.assert_close(weights(tmp_path / "refit"), weights(tmp_path / "plain"))
    assert result["test"] == plain["test"]
    assert (result["refit"]["sequences"], result["refit"]["epochs"]) == (16, 2)


def test_it_follows_the_schedule_that_the_chosen_checkpoint_had(tmp_path, monkeypatch):
    losses = iter([3.0, 1.0, 2.0, 2.0, 2.0])
    scripted = ({"loss": loss, "perplexity": loss} for loss in losses)
    ample = {"targets": [1] * 100}
    monkeypatch.setattr(trainer, "evaluate", lambda *_: Evaluation({}, ample, next(scripted)))
    schedule = ["optim.schedule=linear", "optim.warmup=0", "optim.lr=0.01"]
    result = train(tmp_path, *schedule, "trainer.epochs=4")
    size = result["splits"]["train"]["tokens"] + result["splits"]["valid"]["tokens"]
    ends = np.array([0, *(line["tokens"] for line in curve(tmp_path))])
    assert ends[-1] == 2 * size
    rates = 0.01 * (1 - (ends[1:] + ends[:-1]) / 2 / (4 * size))
    assert [line["lr"] for line in curve(tmp_path)] == pytest.approx(rates)
    # A longer budget finds nothing better, so the same checkpoint gives the same refit.
    longer = train(tmp_path, *schedule, "trainer.epochs=5")
    assert (longer["epochs"], longer["weights_sha256"]) == (5, result["weights_sha256"])


@pytest.mark.parametrize("strategy", ["stateful", pytest.param("bucketed", marks=pytest.mark.slow)])
def test_resume_from_a_kill_around_every_write(strategy, tmp_path, monkeypatch):
    settings = [f"batching={strategy}", "batching.batch_size=24", "trainer.checkpoint_every=1"]
    settings += ["optim.ema=0.9", "trainer.epochs=1"]
    snapshots = []

    def copying(save):
        def copy_then_save(self, *arguments, **keywords):
            snapshots.append(shutil.copytree(tmp_path / "whole", tmp_path / str(len(snapshots))))
            save(self, *arguments, **keywords)

        return copy_then_save

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoints, "save_last", copying(Checkpoints.save_last))
        patch.setattr(Checkpoints, "save_best", copying(Checkpoints.save_best))
        whole = train(tmp_path / "whole", *settings)
    assert len(snapshots) > whole["steps"] + whole["refit"]["steps"] >= 2
    for snapshot in snapshots:
        resumed = train(snapshot, *settings)
        assert [resumed[key] for key in FIGURES] == [whole[key] for key in FIGURES]
        assert curve(snapshot) == curve(tmp_path / "whole")


def test_a_pause_in_either_stage_changes_nothing(refitted, tmp_path, monkeypatch):
    paused = train(tmp_path, "optim.ema=0.9", "trainer.max_steps=8")
    assert paused["steps"] == 8
    assert paused["refit"]["steps"] < refitted[1]["refit"]["steps"]
    with monkeypatch.context() as patch:
        in_refit = RefitCheckpoints(tmp_path).last.exists
        patch.setattr(Interruption, "requested", lambda self: in_refit())
        stopped = train(tmp_path, "optim.ema=0.9")
    assert stopped["status"] == "interrupted"
    assert 0 < stopped["refit"]["epochs"] < 2
    resumed = train(tmp_path, "optim.ema=0.9")
    assert [resumed[key] for key in FIGURES] == [refitted[1][key] for key in FIGURES]


def test_evaluate_tests_the_refit_and_validates_what_came_before(refitted, cli):
    folder, result = refitted
    assert json.loads(cli("evaluate", folder).out) == pytest.approx(result["test"])
    valid = cli("evaluate", folder, "--split=valid")
    assert json.loads(valid.out) == pytest.approx(result["valid"])
    assert "before the refit" in valid.err


def test_fine_tuning_on_the_same_files_validates_weights_that_have_not_seen_them(
    refitted, tmp_path
):
    train(tmp_path, f"init_from={refitted[0]}", "freeze=[backbone]", "trainer.epochs=1")
    old, new = (Checkpoints(folder).load_best() for folder in (refitted[0], tmp_path))
    name = next(name for name in old["weights"] if name.startswith("backbone."))
    assert new["weights"][name].equal(old["weights"][name])
    assert new["first_stage"]["weights"][name].equal(old["first_stage"]["weights"][name])
    assert not new["weights"][name].equal(new["first_stage"]["weights"][name])


def test_fine_tuning_is_not_tested_on_rows_that_the_old_run_learned_from(tmp_path):
    def forecast(name, horizon, *more):
        settings = ["task=forecasting", f"task.horizon={horizon}", "trainer.epochs=1", *more]
        return train(tmp_path / name, root, "dataset.columns.label=y", *settings, dataset="table")

    values = np.random.default_rng(0).normal(size=30)
    pd.DataFrame({"id": 0, "time": range(30), "y": values}).to_csv(tmp_path / "a.csv", index=False)
    root, start = f"dataset.root={tmp_path / 'a.csv'}", f"init_from={tmp_path / 'old'}"
    forecast("old", 3)
    assert forecast("same", 3, start)["test"]["targets"] == 3
    with pytest.raises(SeqexpError, match="test begins earlier"):
        forecast("longer", 4, start)


def test_fitting_the_baselines_afterwards_changes_no_figure(refitted, tmp_path):
    folder, result = refitted
    again = train(
        shutil.copytree(folder, tmp_path / "run"), "optim.ema=0.9", "trainer.baselines=true"
    )
    assert again["baselines"]
    for key in (*FIGURES, "refit", "peak_memory_bytes"):
        assert again[key] == result[key]


@pytest.mark.parametrize("task", ["forecasting", "next_tag", "tagging"])
def test_a_series_that_is_split_by_time_is_there_once_with_all_its_targets(task):
    label = "pulse" if task == "forecasting" else "state"
    case = ["table", f"task={task}", f"dataset.columns.label={label}"]
    case.append("dataset.cutoffs=[2024-01-11,2024-01-14]")
    data, both = both_splits(*case)
    objective = harness.experiment(*case).build_task(data.codec).objective

    def by_id(corpus, values):
        return pd.Series(values, corpus.all_texts("id"))

    def targets(corpus):
        if task == "forecasting":
            return by_id(corpus, corpus.by_sequence(corpus.tokens["next_count"]).sums())
        return by_id(corpus, objective.targets(corpus))

    first, second, whole = data.splits["train"], data.splits["valid"], both.splits["train"]
    assert set(first.all_texts("id")) & set(second.all_texts("id"))
    lengths = pd.concat([by_id(c, c.lengths) for c in (first, second)]).groupby(level=0).max()
    assert by_id(whole, whole.lengths).to_dict() == lengths.to_dict()
    assert len(whole) == len(lengths)
    assert targets(whole).to_dict() == targets(first).add(targets(second), fill_value=0).to_dict()


@harness.each_case()
def test_every_dataset_gives_the_sequences_of_both_splits(case):
    data, both = both_splits(*case)
    assert both.splits["train"].size > data.splits["train"].size
    names = {split: set(corpus.all_texts("id")) for split, corpus in data.splits.items()}
    assert set(both.splits["train"].all_texts("id")) == names["train"] | names["valid"]


def test_length_limits_apply_to_the_validation_sequences_too():
    data, both = both_splits("arrays", "dataset.max_length=4")
    short = data.splits["valid"].lengths <= 4
    assert not short.all()
    assert len(both.splits["train"]) == len(data.splits["train"]) + short.sum()
    dropped = [each.notes["train"]["sequences dropped by max_length"] for each in (data, both)]
    assert dropped[1] == dropped[0] + (~short).sum()


def test_a_test_sequence_that_repeats_a_validation_one_is_a_repeat(tmp_path, cli):
    splits = ["train"] * 6 + ["valid"] * 4 + ["test"] * 4
    result = train(tmp_path / "one", table(tmp_path / "a.csv", splits, [(6, 10)]), dataset="table")
    assert result["repeats"]["sequences"] == 1
    assert json.loads(cli("evaluate", tmp_path / "one").out)["repeats"]["sequences"] == 1
    root = table(tmp_path / "b.csv", splits, [(n, n + 4) for n in range(6, 10)])
    with pytest.raises(SeqexpError, match=r"mostly training data.*trainer\.refit=false"):
        train(tmp_path / "all", root, dataset="table")


def test_the_baselines_learn_from_both_splits(tmp_path):
    """Only with the validation split is "b" the commoner label, and that of a large x."""
    rows = [(-1, "b"), (0, "a"), (1, "a"), (2, "a"), *((x, "b") for x in range(10, 18))]
    frame = pd.DataFrame(rows, columns=["x", "label"]).assign(id=range(12), time=0)
    frame["split"] = ["train"] * 4 + ["valid"] * 6 + ["test"] * 2
    frame.to_csv(tmp_path / "table.csv", index=False)
    settings = [f"dataset.root={tmp_path / 'table.csv'}", "trainer.baselines=auto"]
    result = train(tmp_path / "run", *settings, dataset="table")
    accuracy = {each["name"]: each["accuracy"] for each in result["baselines"]}
    assert accuracy["majority class"] == accuracy["summary statistics, logistic regression"] == 1


def test_auto_takes_back_a_small_held_out_split_or_the_latest_rows(tmp_path, monkeypatch):
    def refits(*case):
        experiment = harness.experiment(*case, "trainer.refit=auto")
        data = prepare(experiment.reader)
        objective = experiment.build_task(data.codec).objective
        return refit.refits(experiment.trainer.refit, presented(data, objective), objective)

    assert refits("arrays")
    assert not refits("table", table(tmp_path / "own.csv", ["train", "valid", "test"] * 4))
    monkeypatch.setattr(refit, "_SMALL", 20)
    assert not refits("arrays")
    assert refits("arrays", "task=forecasting")


def test_a_head_that_is_solved_is_solved_again(tmp_path):
    result = run(
        assemble(compose([*harness.sample("arrays"), "model=rocket", *SETTINGS])), tmp_path
    )
    best = Checkpoints(tmp_path).load_best()
    sizes = [result["splits"][split]["sequences"] for split in ("train", "valid")]
    assert (result["refit"]["sequences"], result["refit"]["steps"]) == (sum(sizes), 1)
    assert weights_sha256(best["weights"]) == result["weights_sha256"]
    assert weights_sha256(best["first_stage"]["weights"]) != result["weights_sha256"]
