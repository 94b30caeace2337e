"""A model's file may suggest a learning rate."""

import shutil
from pathlib import Path

import pytest

from seqexp.config import compose as composing
from seqexp.config import settings
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.runs.directory import RunDirectory
from tests import harness


@pytest.mark.parametrize(
    ("overrides", "rate"),
    [
        (["model=tuned"], 0.25),
        (["model=untuned"], 0.5),
        (["model=tuned", "optim.lr=0.125"], 0.125),
        (["model=tuned", "experiment=own"], 0.75),
        (["model=tuned", "optim=sgd"], 1.0),
    ],
)
def test_a_models_rate_replaces_only_the_datasets(overrides, rate, tmp_path):
    files = {
        "model/untuned": "_target_: seqexp.models.gru.GRU",
        "model/tuned": "_target_: seqexp.models.gru.GRU\nsuggests: {lr: 0.25}",
        "experiment/own": "# @package _global_\noptim: {lr: 0.75}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.yaml").write_text(text)
    assert assemble(compose([*overrides, "dataset.suggests.lr=0.5"], tmp_path)).optim.lr == rate


@pytest.mark.usefixtures("without_pictures")
def test_a_sweep_that_is_older_than_the_suggestion_keeps_its_rate(cli, tmp_path, monkeypatch):
    conf = shutil.copytree(settings.conf_folder(), tmp_path / "conf")
    for module in (settings, composing):
        monkeypatch.setattr(module, "conf_folder", lambda: conf)
    arguments = harness.arguments("ptb", "trainer.max_steps=1", "dataset.suggests.lr=0.5")
    cli("-m", *arguments, "seed=0", "hydra.sweep.dir=s")
    with (conf / "model" / "lstm.yaml").open("a") as file:
        file.write("suggests: {lr: 0.25}")

    code, _, err = cli("-m", *arguments, "seed=1,0", "hydra.sweep.dir=s")
    assert (code, err.count("is finished already")) == (0, 1)
    assert "model.suggests.lr is newer than" in err
    cli(*arguments, "hydra.run.dir=new")
    runs = map(RunDirectory, [*Path("s").glob("ptb-*"), Path("new")])
    assert [run.read_config()["optim"]["lr"] for run in runs] == [0.5, 0.5, 0.25]
