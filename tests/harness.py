"""Tiny experiments, for any dataset in conf/.

Each dataset has a module in tests/samples whose `write(folder)` makes a few dozen short sequences
and returns the overrides that select them. Its optional `VARIANTS` maps names to further overrides
that the contract tests cover too.
"""

import copy
import importlib
import os
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from seqexp.config.assembly import assemble, assemble_reader
from seqexp.config.components import target
from seqexp.config.compose import compose, parse_override
from seqexp.config.settings import conf_folder
from seqexp.tasks.task import Task

SCRATCH = Path()  # conftest.py sets it
REPOSITORY = Path(__file__).parents[1]
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

TINY = {
    "model.hidden_size": 8,
    "model.num_layers": 2,
    "model.dropout": 0.2,
    "trainer.epochs": 2,
    "trainer.device": "cpu",
    "batching.batch_size": 4,
    "batching.window": 4,
}


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def options(group):
    return sorted(path.stem for path in (conf_folder() / group).glob("*.yaml"))


def _sample_module(dataset):
    return importlib.import_module(f"tests.samples.{dataset}")


@cache
def sample(dataset):
    folder = SCRATCH / "samples" / dataset
    folder.mkdir(parents=True)
    return (f"dataset={dataset}", *_sample_module(dataset).write(folder))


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
    composed = _compose(tuple(arguments(dataset, *(o for o in overrides if o not in late))))
    composed = copy.deepcopy(composed)
    for key, text in dict(override.split("=", 1) for override in late).items():
        section, _, name = key.rpartition(".")
        (composed[section] if section else composed)[name] = _parse(f"{key}={text}")
    return composed


def experiment(dataset, *overrides):
    return assemble(config(dataset, *overrides))


def subprocess_environment():
    # Without bytecode files, each process would compile the whole package again.
    return {**os.environ, "PYTHONPATH": str(REPOSITORY), "PYTHONDONTWRITEBYTECODE": ""}


@cache
def cases():
    """Name to `(dataset, *overrides)`: each dataset, its variants, and each remaining task."""
    found, used, readers = {}, set(), {}
    for dataset in options("dataset"):
        defaults = _compose((f"dataset={dataset}",))
        readers[dataset] = assemble_reader(defaults)
        used.add(f"task={defaults['choices']['task']}")
        found[dataset] = (dataset,)
        for name, overrides in getattr(_sample_module(dataset), "VARIANTS", {}).items():
            found[f"{dataset}-{name}"] = (dataset, *overrides)
            used.update(overrides)
    for task in options("task"):
        if f"task={task}" not in used:
            section = yaml.safe_load((conf_folder() / "task" / f"{task}.yaml").read_text())
            reads = target("task", section, Task).codec_type
            dataset = next(d for d, r in readers.items() if issubclass(r.codec_type, reads))
            found[f"{dataset}-{task}"] = (dataset, f"task={task}")
    return found
