import runpy

import numba
import pytest

from seqexp.models.kernels import jit

SOURCE = """
from seqexp.models.kernels.jit import jit

@jit(error_model="numpy")
def double(x):
    return 2 * x
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives the function as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "kernel.py").write_text(SOURCE)
    return lambda: runpy.run_path(str(tmp_path / "kernel.py"), run_name="tests")["double"]


def test_a_function_is_compiled_once(load):
    first, second = load(), load()
    assert first(2) == second(2) == 4
    assert not first.stats.cache_hits and second.stats.cache_hits


def test_different_processors_share_no_file(load, tmp_path, monkeypatch):
    load()(2)
    monkeypatch.setattr(jit, "processor", lambda: ("another", "kind of", "processor"))
    load()(2)
    assert len(list(tmp_path.glob("__pycache__/*.nbi"))) == 2


def test_it_works_with_nowhere_to_write(load, tmp_path, monkeypatch, caplog):
    # Files stand where the folders would be, since permissions do not stop root.
    for name in ("__pycache__", "home"):
        (tmp_path / name).touch()
    for variable in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    jit._warn_of_no_cache.cache_clear()
    assert load()(2) == load()(2) == 4
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1
