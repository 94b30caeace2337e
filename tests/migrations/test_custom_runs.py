"""Released runs with a user's own classes, YAML files and parameter groups."""

import json
import shutil
from pathlib import Path

import pytest

from seqexp.migrations import FORMAT
from seqexp.runs.checkpoints import Checkpoints, _load
from tests import harness
from tests.formats.make_custom_runs import RESUMED, RUNS

ARCHIVES = sorted((harness.REPOSITORY / "tests/formats/custom").glob("*.zip"))

pytestmark = [
    pytest.mark.usefixtures("without_pictures"),
    pytest.mark.parametrize("archive", ARCHIVES, ids=lambda archive: archive.stem),
]


@pytest.fixture(autouse=True)
def unpacked(archive, cli, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def result_of(run):
    return json.loads((run / "result.json").read_text())


def assert_resumed_as_released(run):
    wanted = json.loads(Path("expected.json").read_text())["resumed_losses"][run.name]
    assert result_of(run)["valid"]["loss"] == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_scores_and_resumes(name, cli):
    run = Path("runs", name)
    code, out, err = cli("evaluate", run, "--trust")
    assert code == 0, err
    assert json.loads(out)["loss"] == pytest.approx(result_of(run)["test"]["loss"], rel=1e-5)

    code, _, err = cli(f"resume={run}", RESUMED, "--trust")
    assert code == 0, err
    assert_resumed_as_released(run)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_fails_just_after_its_files_are_rewritten_resumes(name, cli, monkeypatch):
    run = Path("runs", name)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("seqexp.training.trainer.Trainer.train", lambda *_: 1 / 0)
        cli(f"resume={run}", RESUMED, "--trust")
    assert {_load(path)["format"] for path in run.glob("checkpoints/*.pt")} == {FORMAT}

    assert cli(f"resume={run}", "--trust").code == 0
    assert_resumed_as_released(run)


def test_reading_a_run_changes_none_of_its_files(cli):
    run = Path("runs/groups")
    before = {path: path.read_bytes() for path in run.rglob("*.*")}
    assert cli("evaluate", run).code == cli(f"resume={run}").code == 0
    assert {path: path.read_bytes() for path in before} == before


def test_a_run_with_a_users_head_lends_its_encoder(cli):
    start = "init_from=runs/head", "task.embedding_size=128", "task.tied=false", "freeze=[encoder]"
    sizes = "dataset.root=text.txt", "model.hidden_size=4", "trainer.max_steps=1"
    assert cli("dataset=text", *start, *sizes, "hydra.run.dir=new").code == 0
    old, new = (Checkpoints(Path(run)).load_best()["weights"] for run in ("runs/head", "new"))
    assert new["encoder.embedding.weight"].equal(old["embedding.weight"])
