import errno
import runpy
from functools import partial

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from seqexp.models.kernels import jit

SOURCE = """
from seqexp.models.kernels.jit import jit

@jit
def double(x):
    return 2 * x

def triple(x):
    return 3 * x
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives the function as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "kernel.py").write_text(SOURCE)
    jit._warn_of_no_cache.cache_clear()
    return lambda name="double": runpy.run_path(str(tmp_path / "kernel.py"), run_name="tests")[name]


def use_both_kinds(load):
    """A C function is compiled at once, and another at its first call."""
    assert load()(2) == 4
    assert jit.cached(partial(numba.cfunc, "int64(int64)"), load("triple")).ctypes(2) == 6


def test_a_function_is_compiled_once(load):
    first, second = load(), load()
    assert first(2) == second(2) == 4
    assert not first.__wrapped__.stats.cache_hits and second.__wrapped__.stats.cache_hits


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
    use_both_kinds(load)
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1


def test_it_works_on_a_full_disk(load, monkeypatch, caplog):
    def save(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(IndexDataCacheFile, "save", save)
    use_both_kinds(load)
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1


@pytest.mark.parametrize("kept", [0, 40])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_it_works_with_files_that_a_crash_cut_short(load, tmp_path, caplog, suffix, kept):
    use_both_kinds(load)
    for path in tmp_path.glob(f"__pycache__/*.{suffix}"):
        path.write_bytes(path.read_bytes()[:kept])
    use_both_kinds(load)
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1
