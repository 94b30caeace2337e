"""An empty subclass gives its parent's results, and enters the same functions to get them."""

import sys
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch

import seqexp
from seqexp.config.assembly import assemble
from seqexp.runs.directory import plain
from seqexp.training.run import run
from tests import harness

PACKAGE = Path(seqexp.__file__).parent
# These see a user's class in any case, since they check its config or record its source.
BOOKKEEPING = (
    "config/",
    "usercode/",
    "runs/code.py",
    "runs/directory.py:_parsed_yaml",
    "runs/environment.py",
    "data/sources.py",
    "utils/declarations.py",
)


def empty_subclass(parent):
    return type(parent.__name__, (parent,), {"__module__": __name__})


@contextmanager
def entered():
    """The functions of seqexp that the block calls."""
    functions = set()

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(str(PACKAGE)):
            functions.add((frame.f_code.co_filename, frame.f_code.co_qualname))

    names = set()
    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(None)
    relative = (f"{Path(file).relative_to(PACKAGE)}:{name}" for file, name in functions)
    names.update(name for name in relative if not name.startswith(BOOKKEEPING))


def trained(config, folder, monkeypatch):
    monkeypatch.setenv("SEQEXP_CACHE", str(folder / "cache"))
    with entered() as functions:
        result = run(assemble(config), folder / "run")
    return result["weights_sha256"], plain(result["test"]), functions


def assert_same_with_subclasses(config, folder, monkeypatch):
    # The first run fills the caches of functions, and compiles kernels.
    trained(config, folder / "warm", monkeypatch)
    parents = trained(config, folder / "parents", monkeypatch)
    for group in ("dataset", "encoder", "model", "task", "batching", "optim"):
        if config.get(group):
            child = empty_subclass(resolve_name(config[group]["_target_"]))
            monkeypatch.setitem(globals(), group, child)
            config[group]["_target_"] = f"{__name__}.{group}"
    *results, functions = trained(config, folder / "children", monkeypatch)
    assert (*results, functions ^ parents[2]) == (*parents[:2], set())


@pytest.mark.usefixtures("without_pictures")
@harness.each_case()
def test_every_part_of_a_run(case, tmp_path, monkeypatch):
    config = harness.config(*case, "batching=packed", "trainer.max_steps=2")
    assert_same_with_subclasses(config, tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(
    "choice", [f"{g}={name}" for g in ("model", "batching") for name in harness.options(g)]
)
def test_every_model_and_strategy(choice, tmp_path, monkeypatch):
    config = harness.config("tidigits", "batching=packed", choice, "trainer.max_steps=2")
    assert_same_with_subclasses(config, tmp_path, monkeypatch)


def test_a_subclass_that_leaves_the_packed_path_is_caught(tmp_path, monkeypatch, without_pictures):
    monkeypatch.setattr(seqexp.Backbone, "packs", classmethod(lambda c: c.__module__ != __name__))
    config = harness.config("ptb", "batching=packed", "trainer.max_steps=2")
    with pytest.raises(AssertionError):
        assert_same_with_subclasses(config, tmp_path, monkeypatch)


def own_loop(kind):
    """Uses each class for a user's own loop, as `kind` gives it."""
    torch.manual_seed(0)
    xs = [np.full((length, 2), length, np.float32) for length in (5, 1, 9, 3, 7)]
    corpus, carry = seqexp.corpus({"x": xs}), kind(seqexp.Carry)()
    dropout, found = kind(seqexp.Dropout)(0.5), []
    for batch in kind(seqexp.Loader)(corpus, kind(seqexp.Stateful)(batch_size=2, window=2)):
        state = carry.take(batch)
        carry.keep(batch, dropout(batch["x"]).sum(dim=1) + (0 if state is None else state))
        found.append(state if state is None else state.tolist())
    sampler = kind(seqexp.BatchSampler)(kind(seqexp.Bucketed)(max_tokens=12), corpus.lengths)
    packing = kind(seqexp.Packing).of(corpus.lengths, torch.device("cpu"))
    return found, list(sampler), packing.positions.tolist()


def test_the_classes_for_a_users_own_loop():
    own_loop(lambda parent: parent)
    with entered() as by_parents:
        expected = own_loop(lambda parent: parent)
    with entered() as by_children:
        assert own_loop(empty_subclass) == expected
    assert by_children == by_parents
