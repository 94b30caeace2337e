import importlib
import signal
import sys

import pytest

from seqexp.training.interruption import Interrupted, Interruption

LIBRARY = """
import signal
try:
    signal.raise_signal(signal.SIGTERM)
except BaseException as error:
    raise ImportError("the extension failed to load") from error
"""


def test_a_signal_in_an_import_stops_the_program_once_the_import_is_done(tmp_path, monkeypatch):
    (tmp_path / "inner_library.py").write_text(LIBRARY)
    (tmp_path / "outer_library.py").write_text("import inner_library\nWHOLE = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Interrupted, match="SIGTERM"), Interruption():
        importlib.import_module("outer_library")
    assert sys.modules.pop("outer_library").WHOLE
    assert sys.getprofile() is None


def test_a_signal_elsewhere_stops_the_program_at_once():
    with pytest.raises(Interrupted, match="SIGTERM"), Interruption():
        signal.raise_signal(signal.SIGTERM)
