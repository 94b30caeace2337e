"""Released runs with a user's own classes, YAML files and parameter groups."""

import json
import shutil
from pathlib import Path

import pytest

from seqexp.migrations import FORMAT
from seqexp.runs.checkpoints import Checkpoints, _load
from tests import harness
from tests.formats.make_custom_runs import RESUMED, RUNS, TINY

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


@pytest.mark.parametrize("name", ["head", "groups"])
def test_a_kill_at_any_write_of_the_upgrade_loses_nothing(name, cli, monkeypatch):
    run, replace, moments = Path("runs", name), Path.replace, []

    def copy_then_replace(self, target):
        if self.is_relative_to(run.absolute()):
            moments.append(shutil.copytree(run, Path("killed", str(len(moments)), name)))
        return replace(self, target)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", copy_then_replace)
        patch.setattr("seqexp.training.trainer.Trainer.train", lambda *_: 1 / 0)
        cli(f"resume={run}", RESUMED, "--trust")
    assert len(moments) > 6
    for killed in moments:
        assert cli(f"resume={killed}", RESUMED, "--trust").code == 0
        assert_resumed_as_released(killed)


def edit_config(run, old, new):
    text = (run / "config.yaml").read_text()
    assert old in text
    (run / "config.yaml").write_text(text.replace(old, new))


def test_a_subclass_keeps_the_defaults_that_it_inherited(cli):
    run = Path("runs/bare-optimiser")
    Path("inheriting.py").write_text(
        "from seqexp.training.optim import AdamW\nclass Mine(AdamW): ..."
    )
    edit_config(run, "seqexp.training.optim.AdamW", "inheriting.Mine")
    assert cli(f"resume={run}", "trainer.max_steps=3", "--trust").code == 0
    assert cli(f"resume={run}", RESUMED, "--trust").code == 0
    assert_resumed_as_released(run)


@pytest.mark.parametrize("width", ["model.hidden_size=4", "model.parameters=100"])
def test_a_sweep_finds_a_job_whose_parts_were_renamed_or_whose_width_was_chosen(cli, width):
    run = shutil.copytree("runs/groups", Path("sweep/job"))
    edit_config(run, "root: text.txt", f"root: {Path('text.txt').absolute()}")
    if "parameters" in width:
        edit_config(run, "parameters: null", "parameters: 100")
    command = [width if word.startswith("model.hidden") else word for word in TINY]
    code, _, err = cli("-m", *RUNS["groups"], "hydra.sweep.dir=sweep", *command)
    assert (code, "done already" in err) == (0, True), err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("lm.LanguageModel", "lm.Unknown", "not as seqexp wrote them"),
        ("optim:", "optimiser:", "not as seqexp wrote them"),
        ("format: 1", "format: one", "is damaged"),
        ("- backbone.layers.0", "- embedding", "Leave freeze and optim"),
    ],
)
def test_an_edited_config_is_refused_and_no_file_changes(cli, old, new, message):
    run = Path("runs/groups")
    edit_config(run, old, new)
    before = {path: path.read_bytes() for path in run.rglob("*.*")}
    code, _, err = cli(f"resume={run}", RESUMED, "--trust")
    assert (code, message in err) == (1, True), err
    assert {path: path.read_bytes() for path in before} == before


def test_a_checkpoint_from_before_the_upgrade_is_named(cli):
    best = Path("runs/groups/checkpoints/best.pt")
    backup = best.read_bytes()
    assert cli("resume=runs/groups", RESUMED).code == 0
    best.write_bytes(backup)
    assert "best.pt has an earlier format than" in cli("evaluate", "runs/groups").err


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
