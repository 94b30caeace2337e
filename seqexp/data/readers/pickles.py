"""Pickles, loaded without running any code that they name."""

import codecs
import pickle
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.errors import SeqexpError

# NumPy keeps its unpickling functions in private modules that moved in 2.0, so ask for them.
_NUMPY = {
    ("multiarray", "_reconstruct"): np.zeros(1).__reduce__()[0],
    ("multiarray", "scalar"): np.float64(0).__reduce__()[0],
    ("numeric", "_frombuffer"): np.zeros(1).__reduce_ex__(5)[0],
}
_PLAIN = (list, dict, tuple, set, frozenset, int, float, bytes, bytearray)
_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "defaultdict"): defaultdict,
    # Python 3 writes bytes this way under protocol 2.
    ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin1"),
    **{(module, kind.__name__): kind for module in ("builtins", "__builtin__") for kind in _PLAIN},
    **{
        (f"numpy.{core}.{module}", name): function
        for core in ("core", "_core")
        for (module, name), function in _NUMPY.items()
    },
}


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(
                f"it names {module}.{name}, and only plain containers and NumPy arrays are allowed"
            )
        return _ALLOWED[module, name]


def load_pickle(path: Path) -> Any:
    """Load a pickle from Python 2 or 3."""
    try:
        with path.open("rb") as file:
            # Only latin1 leaves the bytes of Python 2's arrays intact.
            return _PlainUnpickler(file, encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise SeqexpError(
            f"Cannot load the pickle {path}: {error or type(error).__name__}. Copy the file "
            "again, or save it again as plain lists, dicts and arrays."
        ) from error
