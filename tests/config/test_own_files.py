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
