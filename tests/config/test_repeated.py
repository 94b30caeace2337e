"""Commands that are repeated in a sweep of the first format."""

import json
import shutil
from pathlib import Path

import pytest

from seqexp.runs.directory import RunDirectory
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")


@pytest.fixture
def command(cli, tmp_path):
    """The sweep's command, without its seeds. Seed 0 is finished, and seed 1 is stopped."""
    shutil.unpack_archive(harness.REPOSITORY / "tests/formats/sweeps/1.zip", tmp_path)
    words = json.loads(Path("expected.json").read_text())["command"]
    return [word for word in words if word not in ("-m", "seed=0,1,2")]


def optimisers(pattern):
    return [RunDirectory(path).read_config()["optim"] for path in Path("sweep").glob(pattern)]


def test_a_run_goes_on_with_the_default_that_it_began_with(cli, command):
    (run,) = Path("sweep").glob("*seed1*")
    command += ["seed=1", f"hydra.run.dir={run}"]
    refusal = cli(*command, "optim.decay_weights_only=true")
    assert "optim.decay_weights_only was False and is now True" in refusal.err

    # The first of these rewrites the run in today's format.
    for steps in (40, 41):
        code, _, err = cli(*command, f"trainer.max_steps={steps}")
        assert code == 0, err
        assert "optim.decay_weights_only has a newer default" in err
        assert not RunDirectory(run).is_outdated()
    assert [optim["decay_weights_only"] for optim in optimisers("*seed1*")] == [False]


def test_a_new_arm_gets_the_defaults_of_the_sweep(cli, command):
    command += ["-m", "model=transformer", "trainer.max_steps=1"]
    assert cli(*command, "hydra.sweep.dir=sweep").code == 0
    ((old,), (new,)) = optimisers("*lstm-seed0*"), optimisers("*transformer*")
    assert new == old

    assert cli(*command, "hydra.sweep.dir=sweep/fresh").code == 0
    (fresh,) = optimisers("fresh/*transformer*")
    assert (fresh["lr"], fresh["decay_weights_only"]) == (0.0015, True)


@pytest.mark.parametrize("in_file", [False, True])
def test_a_value_that_the_user_chose_makes_another_job(cli, command, in_file):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("# @package _global_\noptim: {ema: 0.9}")
    chosen = ["--config-dir=conf", "experiment=mine"] if in_file else ["optim.ema=0.9"]
    code, _, err = cli("-m", *command, "seed=0", *chosen, "hydra.sweep.dir=sweep")
    assert (code, "done already" in err) == (0, False)
    assert {optim["ema"] for optim in optimisers("*seed0*")} == {None, 0.9}


def test_a_default_that_is_spelled_out_finds_the_same_job(cli, command):
    spelled = "model=lstm", "optim.decay_weights_only=false"
    code, _, err = cli("-m", *command, "seed=0", *spelled, "hydra.sweep.dir=sweep")
    assert (code, err.count("done already")) == (0, 1)


def test_a_sweep_finds_its_jobs_however_often_it_is_repeated(cli, command):
    """One job was killed before it had an environment, and one is new."""
    (killed,) = Path("sweep").glob("*seed1*")
    shutil.rmtree(killed / "checkpoints")
    (killed / "environment.json").unlink()
    for finished in (1, 3):
        code, _, err = cli("-m", *command, "seed=0,1,2", "hydra.sweep.dir=sweep")
        assert (code, err.count("done already")) == (0, finished), err
    assert [optim["decay_weights_only"] for optim in optimisers("*seed*")] == [False] * 3


def test_an_lr_in_a_users_file_is_not_taken_for_a_default(cli, command):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text("# @package _global_\noptim: {lr: 0.125}")
    mine = "--config-dir=conf", "experiment=mine", "seed=0"
    assert cli("-m", *command, *mine, "hydra.sweep.dir=sweep").code == 0
    assert {optim["lr"] for optim in optimisers("*seed0*")} == {0.01, 0.125}
