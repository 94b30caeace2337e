import json
import shutil

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.data import splits
from seqexp.runs.summary import describe_result
from seqexp.training.run import run
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")

DRAWS = np.random.default_rng(0).normal(size=(100, 4))


def write(folder, groups=None, **files):
    """Each file lists its sequences by their numbers."""
    folder.mkdir(exist_ok=True)
    for name, numbers in files.items():
        numbers = np.array(numbers)
        named = {"labels": numbers % 2, "lengths": [4] * len(numbers)}
        named |= {} if groups is None else {"groups": groups}
        np.savez(folder / f"{name}.npz", values=DRAWS[numbers].ravel(), **named)
    return f"dataset.root={folder}"


def train(folder, *overrides, dataset="arrays"):
    return run(harness.experiment(dataset, "trainer.max_steps=2", *overrides), folder / "run")


def test_the_figures_without_repeats_are_those_of_the_new_sequences(cli, tmp_path):
    new = list(range(50, 62))
    root = write(tmp_path / "all", train=range(40), valid=range(40, 50), test=[3, *new, 4, 5])
    result = train(tmp_path, root)
    alone = json.loads(cli("evaluate", "run", write(tmp_path / "new", test=new)).out)
    assert result["repeats"] == {"sequences": 3, "of": 15, "test": pytest.approx(alone, rel=1e-5)}
    assert alone["auroc"] != result["test"]["auroc"]

    summary = describe_result(result)
    assert "test, without repeats" in summary and "3 of the 15 test sequences" in summary
    assert json.loads(cli("evaluate", "run").out)["repeats"] == result["repeats"]
    rows = (tmp_path / "run/test_outputs.jsonl").read_text().splitlines()
    assert [json.loads(row)["in_training"] for row in rows] == [True, *[False] * 12, True, True]


@harness.each_case()
def test_every_task_scores_a_part_of_the_test_split(case, tmp_path, monkeypatch):
    """The first sequence is taken for a repeat, and so the sums lack just its terms."""
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("seqexp.data.building._EncodedSplits._in_training", lambda _: [0])
    monkeypatch.setattr("seqexp.training.preflight.refuse_mostly_repeats", lambda *_: None)
    result = train(tmp_path, *case[1:], dataset=case[0])
    rows = map(json.loads, (tmp_path / "run/test_outputs.jsonl").read_text().splitlines())
    new = [row for row in rows if not row["in_training"]]
    figures = result["repeats"]["test"]
    assert figures.get("targets", 0) == sum(row["targets"] for row in new)
    if new:
        total = sum(row["loss"] for row in new)
        assert figures["loss"] * figures["targets"] == pytest.approx(total, rel=1e-4)


def test_a_test_set_of_mostly_training_data_needs_leave(tmp_path):
    sets = {"test_new": range(50, 80), "test_old": [0, 1, 2, 90]}
    root = write(tmp_path / "data", train=range(40), valid=range(40, 50), **sets)
    with pytest.raises(SeqexpError, match=r"3 of the 4 sequences of test_old.*allow_repeats=true"):
        train(tmp_path, root)
    repeats = train(tmp_path / "allowed", root, "dataset.allow_repeats=true")["repeats"]
    assert (repeats["sequences"], repeats["test"]["targets"]) == (3, 31)
    assert [(n, s["test"]["targets"]) for n, s in repeats["test_sets"].items()] == [("test_old", 1)]


def test_data_with_too_few_distinct_sequences_is_refused(tmp_path):
    with pytest.raises(SeqexpError, match="too alike"):
        train(tmp_path, write(tmp_path / "data", train=list(range(5)) * 20))


@pytest.mark.parametrize(
    ("count", "settings", "shared"),
    [(2, [], True), (3, [], False), (1, ["dataset.folds=3", "dataset.fold=1"], True)],
)
def test_a_result_says_if_its_groups_are_shared(count, settings, shared, tmp_path):
    root = write(tmp_path / "data", np.arange(30) % count, train=range(30))
    summary = describe_result(train(tmp_path, root, *settings))
    assert ("Warning: The groups of test and valid are shared with training" in summary) == shared


def test_a_run_keeps_its_splits_under_another_rule(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    result = train(tmp_path, write(tmp_path / "data", train=list(range(30)) * 3))
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(splits, "_hash", str.encode)
    assert json.loads(cli("evaluate", "run").out) == pytest.approx(result["test"])
    assert "other settings" in cli("evaluate", "run", "dataset.holdout=0.3").err
    assert cli("resume=run", "trainer.max_steps=3").code == 0
