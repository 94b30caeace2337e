"""Switching the baselines off, and what they may cost."""

import math

import pytest

from seqexp.runs.summary import describe_result
from seqexp.tasks.baselines import linear
from seqexp.training.results import baseline_allowance
from seqexp.training.run import run
from tests import harness


def test_the_allowance_grows_with_the_runs_work_up_to_a_limit():
    def allowance(tokens, parameters, **more):
        return baseline_allowance("auto", {"tokens": tokens, "parameters": parameters, **more})

    assert allowance(1000, 50_000) == 1 / 8
    assert allowance(1_500_000, 50_000) == 1 / 4
    assert allowance(1_500_000, 50_000, refit={"tokens": 1_500_000}) == 1 / 2
    assert allowance(1_500_000, 5_000_000) == 1
    assert baseline_allowance(True, {}) == math.inf


@pytest.mark.usefixtures("without_pictures")
def test_a_finished_run_gets_its_baselines_later_without_training_again(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(linear, "_MOST_ITEMS", 80)

    def summary(setting):
        result = run(harness.experiment("table", f"trainer.baselines={setting}"), tmp_path / "run")
        hashes.add(result["weights_sha256"])
        return describe_result(result)

    hashes = set()
    assert "a random 10 of" in summary("auto")
    full = summary("true")
    assert "logistic regression" in full
    assert "a random" not in full
    assert "The baselines are left out" in summary("false")
    assert not (tmp_path / "run" / "baseline_outputs.jsonl").exists()
    assert len(hashes) == 1
