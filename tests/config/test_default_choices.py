"""Which model a command gets if it names none."""

import copy

import pytest

from seqexp import SeqexpError
from seqexp.config import default_choices, repeated
from seqexp.config.compose import compose
from seqexp.migrations.format3 import texts
from seqexp.migrations.stored import KEPT_DEFAULTS, StoredRun
from seqexp.runs.directory import RunDirectory
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")


@pytest.fixture
def default(monkeypatch):
    def choose(model):
        rules = {"by_dataset_and_task": {"table": {"tagging": model}}, "unless_given": {}}
        rules["by_task"] = {}
        monkeypatch.setattr(default_choices, "_rules", lambda: rules)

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
    assert "lstm" in cli(*words, *folder.split()).err
    default("tcn")
    again = cli(*words, *folder.split())
    assert again.code == 0, again.err
    (config,) = tmp_path.glob("out/**/config.yaml")
    assert RunDirectory(config.parent).read_config()["choices"]["model"] == "lstm"
    assert model_of("task=tagging", f"init_from={config.parent}") == "lstm"
    assert model_of("task=tagging", f"init_from={config.parent},other") == "lstm"


def test_a_sweep_that_began_solved_passes_over_no_setting_either(tmp_path):
    job = RunDirectory(tmp_path / "job")
    job.path.mkdir()
    job.write_config(compose(["dataset=table"]))
    job.write_json(job.environment, {"overrides": ["dataset=table"]})
    assert model_of(f"hydra.sweep.dir={tmp_path}", "seed=1") == "rocket"
    assert model_of(f"hydra.sweep.dir={tmp_path}", "optim.lr=0.1") == "lstm"


def test_a_key_of_another_model_is_answered_with_its_name():
    with pytest.raises(SeqexpError, match=r"model\.dilations.*model=tcn"):
        model_of("model.dilations=[1]")


def test_a_resumed_model_is_not_called_the_default(cli):
    cli(*harness.arguments("ptb", "model=gru", "trainer.max_steps=1", "hydra.run.dir=run"))
    resumed = cli("resume=run", "trainer.max_steps=2")
    assert "Resuming" in resumed.err
    assert "is the default" not in resumed.err


@pytest.mark.parametrize("dataset", ["documents", "pairs"])
def test_a_released_sweep_of_texts_is_found_again_and_can_be_given_the_new_model(dataset):
    lstm, cnn = (compose([f"dataset={dataset}", f"model={model}"]) for model in ("lstm", "cnn"))
    released = copy.deepcopy(lstm)
    for key in ("bag_of_words", "bag_size", "filters" if dataset == "documents" else "min_steps"):
        del released["dataset"]["suggests"][key]
    texts.migrate(StoredRun(released))
    then = repeated._EarlierRun(released, [], released.pop(KEPT_DEFAULTS))
    assert repeated._Command(lstm, []).repeats(then)
    suggests = repeated._Command(cnn, []).following([then])[0]["dataset"]["suggests"]
    assert (suggests["bag_size"], suggests["min_steps"]) == (cnn["model"]["bag_size"], 1000)


@pytest.mark.parametrize(("encoder", "model"), [("words_and_characters", "cnn"), ("mine", "lstm")])
def test_a_users_encoder_is_not_given_the_bag_of_words(tmp_path, encoder, model):
    (tmp_path / "encoder").mkdir()
    (tmp_path / "encoder" / "mine.yaml").write_text("_target_: mine.OneHot")
    config = compose(["dataset=pairs", "task=classification", f"encoder={encoder}"], tmp_path)
    assert config["choices"]["model"] == model


@pytest.mark.parametrize(
    ("overrides", "strategy"),
    [
        ([], "packed"),
        (["batching.buckets=4"], "bucketed"),
        (["trainer.compile=true"], "bucketed"),
        (["trainer.compile=false", "batching.buckets=null"], "packed"),
        (["batching.buckets=4", "batching=padded"], "padded"),
        (["experiment=shakespeare", "dataset.root=input.txt"], "padded"),
    ],
)
def test_the_default_strategy_ignores_no_setting(overrides, strategy):
    assert compose(overrides)["choices"]["batching"] == strategy


@pytest.mark.parametrize(("then", "now"), [([], "bucketed"), (["batching=bucketed"], "packed")])
def test_a_sweep_that_began_under_the_earlier_default_strategy_keeps_it(tmp_path, then, now):
    job = RunDirectory(tmp_path / "job")
    job.path.mkdir()
    job.write_config(compose(["batching=bucketed"]))
    job.write_json(job.environment, {"overrides": then})
    assert compose([f"hydra.sweep.dir={tmp_path}", "seed=1"])["choices"]["batching"] == now


def test_a_run_that_began_packed_stays_so_when_it_is_continued_with_compile(tmp_path):
    run = RunDirectory(tmp_path)
    run.write_config(compose([]))
    run.write_json(run.environment, {"overrides": []})
    assert compose(["trainer.compile=true"], run_dir=tmp_path)["choices"]["batching"] == "packed"
