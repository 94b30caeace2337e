"""A key that a user's own YAML file leaves out has the value that the built-in file gives it."""

import dataclasses
import inspect
from pkgutil import resolve_name

import pytest
import yaml

from seqexp.config.settings import conf_folder
from seqexp.tasks.recipe import DEFAULT_ENCODERS
from seqexp.training.options import TrainerOptions

GROUPS = ("dataset", "encoder", "model", "task", "batching", "optim", "logger")
FILES = sorted(file for group in GROUPS for file in (conf_folder() / group).glob("*.yaml"))
EXEMPT = {
    ("conformer", "causal"),  # Its None stands for the class's own `causal`, which is false.
    ("ptb", "min_count"),  # The reader's defaults are those of text.yaml.
}


def default_of(kind, key):
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        if field.name == key and field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
    return inspect.signature(kind).parameters[key].default


def as_yaml(value):
    if dataclasses.is_dataclass(value):
        value = dataclasses.asdict(value)
    if isinstance(value, dict):
        return {key: as_yaml(item) for key, item in value.items() if item not in (None, [], ())}
    return [*map(as_yaml, value)] if isinstance(value, list | tuple) else value


def differences(kinds, section, name=""):
    """Values that follow from other keys have no one default."""
    found = {}
    for key, value in section.items():
        takers = [kind for kind in kinds if key in inspect.signature(kind).parameters]
        if takers and "${" not in str(value) and (name, key) not in EXEMPT:
            defaults = [as_yaml(default_of(kind, key)) for kind in takers]
            if as_yaml(value) not in defaults:
                found[key] = (value, defaults)
    return found


@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}={file.stem}")
def test_a_constructors_defaults_are_its_files(file):
    content, group = yaml.safe_load(file.read_text("utf-8")), file.parent.name
    section = content.get(group, content)
    kinds = [resolve_name(section["_target_"]), *(DEFAULT_ENCODERS if group == "task" else ())]
    assert differences(kinds, section, file.stem) == {}


def test_the_trainers_defaults_are_the_configs():
    trainer = yaml.safe_load((conf_folder() / "config.yaml").read_text("utf-8"))["trainer"]
    assert differences([TrainerOptions], trainer) == {}
    assert "log_every" in differences([TrainerOptions], trainer | {"log_every": 7})
