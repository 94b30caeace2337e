"""A later version has keys that a stored run lacks."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from seqexp.config import assembly, compose, settings
from seqexp.training import options
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")


@dataclass(frozen=True, kw_only=True)
class LaterOptions(options.TrainerOptions):
    sparkle: bool = False


@pytest.fixture
def upgrade(tmp_path, monkeypatch):
    """Adds a key that is off, and one whose default in conf/ changes what new runs do."""

    def apply():
        conf = shutil.copytree(settings.conf_folder(), tmp_path / "later")
        for name, old, new in [
            ("config.yaml", "\ntrainer:\n", "\ntrainer:\n  sparkle: false\n"),
            ("config.yaml", "{hidden_size: 64,", "{later: 1, hidden_size: 64,"),
        ]:
            (conf / name).write_text((conf / name).read_text().replace(old, new))
        shutil.copy(original, conf / "optim" / "adamw.yaml")
        for module in (settings, compose):
            monkeypatch.setattr(module, "conf_folder", lambda: conf)
        for module in (options, assembly):
            monkeypatch.setattr(module, "TrainerOptions", LaterOptions)

    # The earlier version is today's, without clipping.
    original = settings.conf_folder() / "optim" / "adamw.yaml"
    earlier = shutil.copytree(settings.conf_folder(), tmp_path / "earlier")
    (earlier / "optim" / "adamw.yaml").write_text(original.read_text().replace("clip:", "# clip:"))
    for module in (settings, compose):
        monkeypatch.setattr(module, "conf_folder", lambda: earlier)
    return apply


def stored(folder):
    result = json.loads(Path(folder, "result.json").read_text())
    return yaml.safe_load(Path(folder, "config.yaml").read_text()), result


def test_a_repeated_command_goes_on_as_the_run_began(cli, upgrade):
    arguments = harness.arguments("ptb", "optim.lr=0.5")
    cli(*arguments, "hydra.run.dir=whole")
    cli(*arguments, "trainer.max_steps=3", "hydra.run.dir=run")
    upgrade()

    refusal = cli(*arguments, "optim.clip=1.0", "hydra.run.dir=run")
    assert "optim.clip was not set and is now 1.0" in refusal.err
    assert "trainer.sparkle was not set" in cli("resume=run", "trainer.sparkle=true").err
    code, _, err = cli(*arguments, "trainer.sparkle=false", "hydra.run.dir=run")
    assert code == 0, err
    assert "optim.clip is newer than" in err
    assert "sparkle" not in err
    cli(*arguments, "hydra.run.dir=new")
    whole, run, new = (stored(name)[1]["weights_sha256"] for name in ("whole", "run", "new"))
    assert whole == run != new


@pytest.mark.slow
def test_a_sweep_keeps_its_jobs_and_gives_new_ones_the_same_settings(cli, upgrade):
    arguments = ["-m", *harness.arguments("ptb", "trainer.max_steps=2"), "hydra.sweep.dir=s"]
    cli(*arguments, "seed=0")
    upgrade()
    code, _, err = cli(*arguments, "seed=1,0")
    assert (code, err.count("is finished already")) == (0, 1)
    assert ["clip" in stored(job)[0]["optim"] for job in Path("s").glob("ptb-*")] == [False] * 2

    for finished in (1, 2):
        err = cli(*arguments, "seed=0", "optim.clip=null,1.0").err
        assert err.count("is finished already") == finished
    assert len(list(Path("s").glob("ptb-*"))) == 3


def test_a_report_does_not_part_seeds_by_a_key_that_is_off(cli, upgrade):
    arguments = harness.arguments("ptb", "optim=sgd", "trainer.max_steps=2")
    cli(*arguments, "seed=0", "hydra.run.dir=runs/0")
    upgrade()
    cli(*arguments, "seed=1", "hydra.run.dir=runs/1")
    assert "sparkle" not in cli("report", "runs").out


def test_a_key_that_a_command_deleted_is_not_a_newer_one(cli):
    arguments = ["-m", *harness.arguments("ptb", "trainer.max_steps=2"), "hydra.sweep.dir=s"]
    cli(*arguments, "~optim.clip")
    assert "is finished already" not in cli(*arguments).err
    assert {stored(job)[0]["optim"].get("clip") for job in Path("s").glob("ptb-*")} == {None, 1}
