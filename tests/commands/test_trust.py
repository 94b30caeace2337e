"""Someone else's run, tampered with so that running its code would leave a file named `ran`."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import torch
import yaml

import seqexp
from seqexp.training.run import run
from tests import harness

LSTM = "seqexp.models.lstm.LSTM"
MODULE = "from seqexp.models.lstm import LSTM\nopen('ran', 'w').close()\n"


class Marking:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    run(harness.experiment("tidigits", "trainer.max_steps=1"), folder)
    return folder


@pytest.fixture
def theirs(original, cli, monkeypatch):
    """Changes the config of a copy in `run`, which lies beside the module `their`."""
    shutil.copytree(original, "run")
    Path("their.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def change(changes):
        config = yaml.safe_load(Path("run/config.yaml").read_text())
        for key, value in changes.items():
            old = config.get(key)
            config[key] = old | value if isinstance(old, dict) else value
        Path("run/config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))

    yield change
    sys.modules.pop("their", None)


def refusals(cli):
    outcomes = [cli("evaluate", "run"), cli("predict", "run"), cli("resume=run")]
    assert [outcome.code for outcome in outcomes] == [1, 1, 1]
    assert not Path("ran").exists()
    return [outcome.err for outcome in outcomes]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"_target_": "their.LSTM"}}, "their.LSTM"),
        ({"optim": {"_target_": "their:LSTM"}}, "their:LSTM"),
        ({"model": {"_target_": "seqexp.models.lstm.nn.LSTM"}}, "not seqexp's own"),
        ({"model": {"_target_": None}}, "not seqexp's own"),
        ({"model": {"_target_": "their.LSTM"}, "model._target_": LSTM}, "Unknown key"),
        ({"hydra": {"callbacks": {"a": {"_target_": "their.LSTM"}}}}, "Unknown key hydra"),
        ({"model": {"hidden_size": {"_target_": "their.LSTM"}}}, "is not valid"),
        ({"model": {"hidden_size": "${oc.env:SIZE}"}}, "${oc.env:SIZE} is not valid"),
    ],
    ids=["plain", "colon", "attribute", "none", "shadowed", "hydra", "nested", "resolver"],
)
def test_a_config_runs_no_code(cli, theirs, monkeypatch, changes, message):
    monkeypatch.setenv("SIZE", "8")
    theirs(changes)
    assert all(message in err for err in refusals(cli))
    with pytest.raises(seqexp.SeqexpError):
        seqexp.load("run")


@pytest.mark.parametrize("command", [["evaluate", "run"], ["resume=run"]])
def test_trust_allows_it(cli, theirs, command):
    theirs({"model": {"_target_": "their.LSTM"}})
    assert cli(*command, "--trust").code == 0
    assert Path("ran").exists()


def test_a_logger_is_not_imported(cli, theirs):
    theirs({"logger": {"_target_": "their.LSTM"}})
    assert "their.LSTM" in cli("resume=run").err
    assert cli("evaluate", "run").code == 0
    assert not Path("ran").exists()
    assert str(Path.cwd()) not in sys.path


def test_fine_tuning_imports_nothing(theirs):
    theirs({"model": {"_target_": "their.LSTM"}, "task": {"_target_": "their.LSTM"}})
    sys.path.append(str(Path.cwd()))
    config = harness.config("tidigits", "trainer.max_steps=1") | {"init_from": "run"}
    assert run(harness.assemble(config), Path("mine"))["status"] == "finished"
    assert not Path("ran").exists()


def test_a_yaml_tag_runs_no_code(cli, theirs):
    with Path("run/config.yaml").open("a") as file:
        file.write("seed: !!python/object/apply:os.mkdir [ran]\n")
    assert all("is damaged" in err for err in refusals(cli))


def test_a_checkpoint_runs_no_code(cli, theirs):
    for path in Path("run/checkpoints").iterdir():
        torch.save({"format": 1, "weights": Marking()}, path)
    assert all("more than tensors" in err for err in refusals(cli))


def test_pickled_data_runs_no_code(cli, theirs):
    for name in ("mfcc_train.pkl", "labels_train.pkl"):
        Path("run", name).write_bytes(pickle.dumps(Marking()))
    theirs({"dataset": {"root": "run"}})
    assert "only plain containers" in cli("evaluate", "run").err
    assert not Path("ran").exists()


def test_resuming_writes_through_no_link(cli, theirs):
    Path("run/train.log").unlink()
    Path("run/train.log").symlink_to(Path("ran").absolute())
    assert "through links: train.log" in cli("resume=run").err
    assert not Path("ran").exists()
