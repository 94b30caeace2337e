import pytest
import yaml

from seqexp.commands.train import main
from seqexp.config.compose import compose
from seqexp.errors import SeqexpError

CHOICES = ["dataset=speech", "model=conformer"]


@pytest.fixture
def own(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/conformer.yaml").write_text("_target_: mine.Conformer\n")
    (tmp_path / "config.yaml").write_text("of_another_program: 1\n")
    return tmp_path


def test_a_users_file_wins_over_a_built_in_one_and_its_suggestions(own):
    config = compose(CHOICES, own)
    assert config["model"] == {"_target_": "mine.Conformer"}
    assert config["dataset"] == compose(["dataset=speech"])["dataset"]
    built_in = compose(CHOICES)
    assert built_in["model"]["_target_"].startswith("seqexp.")
    assert built_in["dataset"]["stride"] == 4 != config["dataset"]["stride"]


@pytest.mark.parametrize("flag", ["--config-dir={}", "--config-dir {}", "-cd {}"])
def test_it_wins_on_the_command_line_too(own, capsys, flag):
    main([*flag.format(own).split(), *CHOICES, "--cfg", "job"])
    assert yaml.safe_load(capsys.readouterr().out)["model"] == {"_target_": "mine.Conformer"}


def test_a_users_experiment_does_not_need_what_the_built_in_one_needs(own):
    with pytest.raises(SeqexpError, match=r"needs a value for dataset\.root"):
        compose(["experiment=jsb"], own)
    (own / "experiment").mkdir()
    (own / "experiment/jsb.yaml").write_text("# @package _global_\nseed: 7\n")
    assert compose(["experiment=jsb"], own)["seed"] == 7


def test_a_model_that_extends_the_conformer_keeps_its_suggestions(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/wide.yaml").write_text("defaults: [conformer, _self_]\nheads: 8\n")
    config = compose(["dataset=speech", "model=wide"], tmp_path)
    assert config["dataset"] == compose(CHOICES)["dataset"]
    assert config["model"]["heads"] == 8


def write(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)


def test_no_suggestion_overwrites_a_users_dataset_of_the_same_name(tmp_path):
    write(tmp_path, "dataset/speech.yaml", "_target_: mine.Speech\nstride: 1\n")
    assert compose(CHOICES, tmp_path)["dataset"] == compose(CHOICES[:1], tmp_path)["dataset"]
    write(tmp_path, "suggested/speech_conformer.yaml", "# @package dataset\nstride: 3\n")
    assert compose(CHOICES, tmp_path)["dataset"]["stride"] == 3


def test_a_dataset_that_extends_speech_can_ask_for_its_suggestions(tmp_path):
    write(tmp_path, "dataset/mine.yaml", "defaults: [speech, _self_]\n")
    config = compose(["dataset=mine", "model=conformer", "suggested=speech_conformer"], tmp_path)
    assert config["dataset"] == compose(CHOICES)["dataset"]


@pytest.mark.parametrize("model", ["model=lstm", "model=conformer"])
def test_the_suggestions_can_be_declined(model):
    config, plain = compose([CHOICES[0], model, "suggested=null"]), compose(CHOICES[:1])
    assert (config["dataset"], config["task"]) == (plain["dataset"], plain["task"])


def test_misspelled_suggestions_are_refused():
    with pytest.raises(SeqexpError, match=r"no suggested=speech_confomer.*speech_conformer"):
        compose([*CHOICES, "suggested=speech_confomer"])


@pytest.mark.parametrize("parent", ["lstm", "lstm.yaml", "/model/lstm@_here_"])
def test_a_file_that_extends_its_own_name_is_refused(tmp_path, parent):
    write(tmp_path, "model/lstm.yaml", f"defaults: [{parent}, _self_]\nhidden_size: 3\n")
    with pytest.raises(SeqexpError, match=r"lstm\.yaml extends itself.*another name"):
        compose([], tmp_path)
