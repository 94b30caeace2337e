"""An empty subclass of a reader of corpora gives its parent's arrays, by its parent's path."""

import dataclasses
import sys

import pytest

from seqexp.data.cache import prepare
from tests import harness

DATASETS = "text speech tidigits tagged pairs documents handwriting synthetic"


def prepared(reader):
    """The checksums, and the functions of the readers and of encoding that were entered."""
    entered = set()

    def trace(frame, event, argument):
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("seqexp.data.readers", "seqexp.data.encoding")):
            entered.add((module, frame.f_code.co_qualname))

    before = sys.getprofile()
    sys.setprofile(trace)
    try:
        return prepare(reader).store.about["checksums"], entered
    finally:
        sys.setprofile(before)


@pytest.mark.parametrize("dataset", DATASETS.split())
def test_an_empty_subclass_changes_nothing(dataset, tmp_path, monkeypatch):
    parent = harness.experiment(dataset).reader
    # The first preparation also fills caches in memory.
    results = []
    for number, kind in enumerate([type(parent)] * 2 + [type("Empty", (type(parent),), {})]):
        monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / str(number)))
        fields = [field.name for field in dataclasses.fields(parent) if field.init]
        reader = kind(**{name: getattr(parent, name) for name in fields})
        reader.target_kind = parent.target_kind
        results.append(prepared(reader))
    assert results[2] == results[1]
