"""A run keeps its own splits, though its files would now give others."""

import json
import shutil
from pathlib import Path

import pytest

from seqexp.migrations import StoredRun
from seqexp.migrations.format3 import tables
from tests import harness
from tests.formats.make_repeat_runs import RUNS as REPEAT_RUNS
from tests.formats.make_split_runs import RESUMED, RUNS

ARCHIVED = [*(("splits", name) for name in RUNS), *(("repeats", name) for name in REPEAT_RUNS)]


def losses(figures):
    """The loss on all test data, and on each of its sets."""
    sets = {name: each["loss"] for name, each in figures.get("test_sets", {}).items()}
    return {"": figures.get("test", figures)["loss"], **sets}


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(("archive", "name"), ARCHIVED)
def test_a_run_scores_and_resumes_on_its_own_splits(archive, name, cli, tmp_path, monkeypatch):
    shutil.unpack_archive(harness.REPOSITORY / f"tests/formats/{archive}/2.zip", tmp_path)
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))
    run = Path("runs", name)

    def check(expected):
        code, out, err = cli("evaluate", run)
        assert code == 0, err
        assert "not quite as it was" not in err
        assert losses(json.loads(out)) == pytest.approx(losses(expected), rel=1e-4)

    check(json.loads((run / "result.json").read_text()))
    assert cli(f"resume={run}", RESUMED).code == 0
    shutil.rmtree(tmp_path / "cache")
    check(json.loads(Path("expected.json").read_text())[name])


@pytest.mark.parametrize(
    ("result", "held_out", "test_sets"),
    [
        ({}, [], []),
        (
            {"held_out": {"valid": ""}, "finished_before": {"test_sets": {"a": {}}}},
            ["valid"],
            ["a"],
        ),
        ({"held_out": {"test": "fold 1 of 2, once the files' own splits are merged"}}, [], []),
    ],
)
def test_a_result_gives_the_splits_that_it_knows_of(result, held_out, test_sets):
    run = StoredRun({}, result, checkpoint={"codec": {}, "data": {}})
    tables.migrate(run)
    data = run.checkpoint["data"]
    assert (data["held_out"], data["test_sets"]) == (held_out, test_sets)
