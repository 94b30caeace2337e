"""Which model a command gets if it names none."""

import pytest

from seqexp.config import default_model
from seqexp.config.compose import compose
from seqexp.runs.directory import RunDirectory
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")


@pytest.fixture
def default(monkeypatch):
    def choose(model):
        rules = {"by_dataset_and_task": {"table": {"tagging": model}}, "unless_given": {}}
        monkeypatch.setattr(default_model, "_rules", lambda: rules)

    return choose


def model_of(*overrides):
    return compose(["dataset=table", *overrides])["choices"]["model"]


def test_it_follows_the_dataset_and_the_task_unless_one_is_named(default):
    default("tcn")
    assert model_of("task=tagging") == "tcn"
    assert model_of("task=regression") == "lstm"
    assert model_of("task=tagging", "model=conformer") == "conformer"


@pytest.mark.parametrize(
    ("setting", "model"),
    [
        ("seed=1", "rocket"),
        ("batching=packed", "rocket"),
        ("optim.lr=0.1", "lstm"),
        ("optim=sgd", "lstm"),
        ("model.hidden_size=8", "lstm"),
        ("trainer.epochs=3", "lstm"),
    ],
)
def test_a_setting_for_training_by_gradient_is_never_passed_over(setting, model):
    assert model_of(setting) == model


@pytest.mark.parametrize("folder", ["hydra.run.dir=out", "-m hydra.sweep.dir=out"])
def test_a_repeated_command_keeps_the_default_with_which_it_began(cli, default, tmp_path, folder):
    words = [w for w in harness.arguments("table", "task=tagging") if not w.startswith("model=")]
    default("lstm")
    assert "model=lstm is the default" in cli(*words, *folder.split()).err
    default("tcn")
    again = cli(*words, *folder.split())
    assert again.code == 0, again.err
    (config,) = tmp_path.glob("out/**/config.yaml")
    assert RunDirectory(config.parent).read_config()["choices"]["model"] == "lstm"
    assert model_of("task=tagging", f"init_from={config.parent}") == "lstm"
