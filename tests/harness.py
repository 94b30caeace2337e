"""Tiny experiments, for any dataset in conf/.

Each dataset has a module in tests/samples whose `write(folder)` makes a few dozen short sequences
and returns the overrides that select them. Its optional `VARIANTS` maps names to further overrides
that the contract tests cover too. Its optional `labels_for(task, folder)` gives the overrides under
which its data has the labels that a task needs.
"""

import copy
import importlib
import os
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from seqexp import SeqexpError
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose, parse_override
from seqexp.config.default_choices import FOR_BUCKETS
from seqexp.config.settings import conf_folder
from seqexp.config.tasks import assemble_task

SCRATCH = Path()  # conftest.py sets it
REPOSITORY = Path(__file__).parents[1]
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

TINY = {
    "model.hidden_size": 8,
    "model.num_layers": 2,
    "model.dropout": 0.2,
    "trainer.epochs": 2,
    "trainer.device": "cpu",
    "trainer.refit": "false",
    "batching.batch_size": 4,
    "batching.window": 4,
}

# Between them, these use every option of a plan. Each is a strategy and its overrides for ptb.
SCHEMES = {
    "best-fit": ("packed", "batch_size=null", "max_tokens=40", "best_fit=true", "order=fixed"),
    "quadratic": (
        *("bucketed", "batch_size=null", "max_tokens=120", "cost=quadratic", "quadratic_length=8"),
        *("order=sortagrad", "start_size=0.5"),
    ),
    "ramps": ("stateful", "start_size=0.5", "start_window=2", "ramp_epochs=0.2"),
}


def scheme(name):
    strategy, *settings = SCHEMES[name]
    return strategy, *(f"batching.{setting}" for setting in settings)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def options(group):
    """Without model=pretrained, which needs text and a model's files, and has its own tests."""
    return sorted({path.stem for path in (conf_folder() / group).glob("*.yaml")} - {"pretrained"})


def _sample_module(dataset):
    return importlib.import_module(f"tests.samples.{dataset}")


@cache
def sample(dataset):
    folder = SCRATCH / "samples" / dataset
    folder.mkdir(parents=True)
    return (f"dataset={dataset}", *_sample_module(dataset).write(folder))


@cache
def labels_for(dataset, task):
    sample(dataset)
    write = getattr(_sample_module(dataset), "labels_for", lambda *_: [])
    return write(task, SCRATCH / "samples" / dataset)


def arguments(dataset, *overrides):
    """A command line for a tiny run. `overrides` win over the tiny settings."""
    settings = {**dict(item.split("=", 1) for item in sample(dataset)[1:])}
    settings = {"dataset": dataset, **TINY, **settings}
    settings |= dict(str(item).split("=", 1) for item in overrides)
    return [f"{key}={value}" for key, value in settings.items()]


_parse = cache(lambda override: parse_override(override)[1])
_compose = cache(lambda overrides: compose(list(overrides)))


def config(dataset, *overrides):
    """Composing is slow, so keys on which no others depend are set afterwards."""
    late = [o for o in overrides if o.startswith(("trainer.", "optim.", "batching.", "seed="))]
    late = [o for o in late if not o.startswith(FOR_BUCKETS)]
    composed = _compose(tuple(arguments(dataset, *(o for o in overrides if o not in late))))
    composed = copy.deepcopy(composed)
    for key, text in dict(override.split("=", 1) for override in late).items():
        section, _, name = key.rpartition(".")
        (composed[section] if section else composed)[name] = _parse(f"{key}={text}")
    return composed


def experiment(dataset, *overrides):
    return assemble(config(dataset, *overrides))


def task(name, codec, backbone, **keys):
    """The built-in task of that name, with its constructors' defaults for the other keys."""
    target = yaml.safe_load((conf_folder() / "task" / f"{name}.yaml").read_text())["_target_"]
    return assemble_task({"task": {"_target_": target, **keys}, "dataset": {}})(codec, backbone)


def subprocess_environment():
    path = os.pathsep.join(filter(None, [str(REPOSITORY), os.environ.get("PYTHONPATH")]))
    # Without bytecode files, each process would compile the whole package again.
    return {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": ""}


@cache
def cases():
    """Name to `(dataset, *overrides)`: each dataset and its variants, which cover every task."""
    found, used = {}, set()
    for dataset in options("dataset"):
        used.add(f"task={_compose((f'dataset={dataset}',))['choices']['task']}")
        found[dataset] = (dataset,)
        for name, overrides in getattr(_sample_module(dataset), "VARIANTS", {}).items():
            found[f"{dataset}-{name}"] = (dataset, *overrides)
            used.update(overrides)
    missing = {f"task={task}" for task in options("task")} - used
    assert not missing, f"Add {missing} to the VARIANTS of a module in tests/samples."
    return found


def each_case(named=None):
    """Parametrises `case`. Each dataset runs as it comes, and the other cases are `slow`."""
    usual = options("dataset")
    return pytest.mark.parametrize(
        "case",
        [
            pytest.param(case, id=name, marks=() if name in usual else pytest.mark.slow)
            for name, case in (named or cases()).items()
        ],
    )


def suits(dataset, *choices):
    """Whether seqexp accepts the pairing. It decides that without reading any data."""
    config = copy.deepcopy(_compose((f"dataset={dataset}",)))
    for choice in choices:
        group, name = choice.split("=")
        config[group], config["choices"][group] = _compose((choice,))[group], name
    try:
        assemble(config)
    except SeqexpError as error:
        if "does not have" not in str(error) and "an encoder of its own" not in str(error):
            raise
        return False
    return True
