"""Pickles, loaded without running any code that they name."""

import codecs
import mmap
import pickle
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data.io.files import damaged, reading

# NumPy keeps its unpickling functions in private modules that moved in 2.0, so ask for them.
_NUMPY = {
    # An array is always made empty, and then takes its shape from the bytes that fill it.
    ("multiarray", "_reconstruct"): lambda *_: np.empty(0),
    ("multiarray", "scalar"): np.float64(0).__reduce__()[0],
    ("numeric", "_frombuffer"): np.zeros(1).__reduce_ex__(5)[0],
}


def _copying(kind: type) -> Callable[..., Any]:
    """`bytes` or `bytearray`, less the form that sets aside any size that the file names."""

    def copy(content: Any = b"", *encoding: str) -> Any:
        if isinstance(content, int):
            raise ValueError(f"it asks for {content:,} bytes, and the limit is what it holds")
        return kind(content, *encoding)

    return copy


def _plain_dtype(code: str, *_: object) -> np.dtype:
    dtype = np.dtype(code, copy=True)
    if dtype.kind not in "biufSU":
        raise ValueError(f"it has an array of {dtype}, and only numbers and text are allowed")
    return dtype


_PLAIN = {
    **{kind.__name__: kind for kind in (list, dict, tuple, set, frozenset, int, float)},
    **{kind.__name__: _copying(kind) for kind in (bytes, bytearray)},
}
_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): None,  # Only ever an argument of _reconstruct.
    ("numpy", "dtype"): _plain_dtype,
    ("collections", "OrderedDict"): OrderedDict,
    ("collections", "defaultdict"): defaultdict,
    # Python 3 writes bytes this way under protocol 2.
    ("_codecs", "encode"): lambda text, _: codecs.encode(text, "latin1"),
    **{(home, name): kind for home in ("builtins", "__builtin__") for name, kind in _PLAIN.items()},
    **{
        (f"numpy.{core}.{module}", name): function
        for core in ("core", "_core")
        for (module, name), function in _NUMPY.items()
    },
}


class _PlainUnpickler(pickle._Unpickler):
    """The unpickler in Python. One wrong byte can make the one in C fill gigabytes of memory."""

    dispatch = pickle._Unpickler.dispatch.copy()
    # A bytearray would be made at its claimed size before it is read.
    dispatch[pickle.BYTEARRAY8[0]] = dispatch[pickle.BINBYTES8[0]]

    def _build(self: Any) -> None:
        """NumPy trusts a dtype's state, and one that claims fields or objects can crash it."""
        target, state = self.stack[-2:]
        if isinstance(target, np.dtype):
            if state[2:5] != (None, None, None):
                raise ValueError("an array's type is damaged")
            fresh: Any = target.__reduce__()[2]
            self.stack[-1] = (fresh[0], state[1], *fresh[2:])
        elif not isinstance(target, np.ndarray):
            raise ValueError("only plain containers and NumPy arrays are allowed")
        self.load_build()

    dispatch[pickle.BUILD[0]] = _build

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(
                f"it names {module}.{name}, and only plain containers and NumPy arrays are allowed"
            )
        return _ALLOWED[module, name]


class _Mapped(mmap.mmap):
    def read(self, size: int | None = None) -> bytes:
        left = len(self) - self.tell()
        if size is not None and size > left:
            raise EOFError(
                f"it is cut off or damaged: a part claims {size:,} bytes, and the limit is the "
                f"{left:,} that are left"
            )
        return super().read(size)


def load_pickle(path: Path) -> Any:
    """Load a pickle from Python 2 or 3."""
    with reading(path, "pickle"), path.open("rb") as file:
        if not file.peek(1):
            raise damaged(path, "pickle", "it is empty")
        with _Mapped(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            try:
                # Only latin1 leaves the bytes of Python 2's arrays intact.
                found = _PlainUnpickler(content, encoding="latin1").load()
            except KeyError as error:
                raise damaged(path, "pickle", "it is damaged, or no pickle") from error
            if content.tell() < len(content) and content[content.tell() :].strip():
                raise damaged(path, "pickle", "more follows its first object")
            return found
