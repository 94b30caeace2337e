import re

import pytest

from seqexp import SeqexpError
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose, parse_override
from tests import harness


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.hiden_size=3", "Did you mean model.hidden_size?"),
        ("model.hidden_size=big", "model.hidden_size=big is not valid"),
        ("model.hidden_size=true", "model.hidden_size=true is not valid"),
        ("model.dropout=1.5", "model.dropout=1.5 is not valid: it should be less than 1"),
        ("model._target_=null", "must name a class"),
        ("task.masking.bands=-1", "task.masking.bands=-1 is not valid"),
        ("optim.lr=nan", "optim.lr=nan is not valid"),
        ("trainer.patience=None", "For no value, write null"),
        ("trainer.max_time=10m", "it should be seconds or HH:MM:SS"),
        ("trainer.max_time=10:00", "it should be seconds or HH:MM:SS"),
        ("seed=abc", "seed=abc is not valid"),
        ("init_uniform=-1", "init_uniform=-1 is not valid"),
        ("init_zero=1.5", "init_zero=1.5 is not valid"),
        ("trainer.monitor=perplexity", "trainer.monitor=perplexity is no metric here"),
        ("dataset.encoding=utf9", "dataset.encoding=utf9 is not valid"),
        ("batching.max_tokens=9", "Set exactly one of"),
    ],
    ids=lambda value: value if " " not in value else "",
)
def test_a_bad_value_is_named(override, message):
    config = section = harness.config("speech")
    key, value = parse_override(override)
    *parents, name = key.split(".")
    for parent in parents:
        section = section[parent]
    section[name] = value
    with pytest.raises(SeqexpError, match=re.escape(message)):
        assemble(config)


@pytest.mark.parametrize(
    ("source", "message"),
    [("import absent_library", "No module named 'absent_library'"), ("", "no attribute 'Net'")],
    ids=["import_fails", "class_is_missing"],
)
def test_a_target_in_a_package_says_why_it_cannot_be_imported(
    tmp_path, monkeypatch, source, message
):
    (package := tmp_path / f"package_{tmp_path.name}").mkdir()
    (package / "layers.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    config = harness.config("speech")
    config["model"]["_target_"] = f"{package.name}.layers.Net"
    with pytest.raises(SeqexpError, match=message):
        assemble(config)


@pytest.mark.parametrize(
    ("dataset", "key"), [("table", "task.word_dropout"), ("speech", "task.mark_size")]
)
def test_a_key_of_another_encoder_is_unknown(dataset, key):
    value = 0.5 if "dropout" in key else 3
    with pytest.raises(SeqexpError, match=f"Unknown key {key}"):
        assemble(compose([f"dataset={dataset}", f"+{key}={value}"]))
