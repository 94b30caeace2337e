"""Classes of a script or a notebook, described as they are in memory.

Their source would not do: a script also holds the calls of `fit`, and cells run in any order.
"""

import hashlib
import linecache
import logging
import re
import sys
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sized
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from seqexp.usercode import bytecode
from seqexp.usercode.modules import SCALARS, find, is_library
from seqexp.usercode.syntax import Names, digest

_WRAPPED = ("__wrapped__", "__func__", "fget", "func", "py_func", "fn", "code")
"""Where decorators, properties and the like keep their function."""


class Objects:
    """Describes values in plain lists, and hands whatever a module defines to `use`.

    Attributes:
        files: The script, or the cells, that the functions come from.
        texts: The functions' string constants.
    """

    def __init__(self, packages: Collection[str], use: Callable[[str, Names], None]) -> None:
        self._packages = packages
        self._use = use
        self._seen: dict[int, Any] = {}
        self._definitions: dict[str, list[Any]] = defaultdict(list)
        self._changing: set[str] = set()
        self.files: dict[str, bytes] = {}
        self.texts: list[str] = []

    @property
    def definitions(self) -> dict[str, list[Any]]:
        """By name. A global that the code itself changes, such as a counter, is left out."""
        kept = [name for name in self._definitions if name.partition(".")[0] not in self._changing]
        found = defaultdict(list)
        for name in sorted(kept):
            found[f"__main__.{name.removesuffix('()')}"].append(self._definitions[name])
        return found

    def describe(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return ascii(value)
        if isinstance(value, logging.Logger):
            return None
        if isinstance(value, ModuleType):
            self._use(value.__name__, ())
            return value.__name__
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if id(value) in self._seen:
            return "itself"
        self._seen[id(value)] = value
        described = [self.describe(type(value)), self._contents(value)]
        del self._seen[id(value)]
        return described

    def _definition(self, value: Any) -> Any:
        name = value.__qualname__
        module = (
            value.__module__ if isinstance(value, type) else value.__globals__.get("__name__", "")
        )
        if is_library(module, self._packages):
            self._use(module, (name,))
            return [value.__name__, self.describe(vars(value).get("__wrapped__"))]
        is_named = getattr(sys.modules.get(module), name, None) is value
        if is_named and find(module):
            self._use(module, (name,))
        elif id(value) not in self._seen:
            self._seen[id(value)] = value
            described = self._class(value) if isinstance(value, type) else self._function(value)
            self._definitions[f"{name}()"].append(described)
        return name

    def _class(self, kind: type) -> list[Any]:
        # Python's own entries depend on its version, and on what has been done with the class.
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))
        }
        return [self.describe(kind.__bases__), self.describe(members)]

    def _function(self, function: FunctionType) -> list[Any]:
        code = function.__code__
        source = "".join(linecache.getlines(code.co_filename))
        if source:
            stem = re.sub(r"\W+", "_", Path(code.co_filename).stem)
            self.files[f"__main__/{stem}.py"] = source.encode(errors="replace")
        self.texts += [
            c for inner in bytecode.nested(code) for c in inner.co_consts if type(c) is str
        ]
        for module in bytecode.imported_modules(code):
            self._use(module, ())
        for name, attributes, is_changed in bytecode.global_uses(code):
            value = function.__globals__.get(name)
            if isinstance(value, ModuleType):
                self._use(value.__name__, attributes)
                self._definitions[name] = [value.__name__]
            elif name in ("globals", "eval"):
                defined = sorted(function.__globals__.items())
                self.describe(
                    [each for _, each in defined if isinstance(each, type | FunctionType)]
                )
            elif is_changed and isinstance(value, (*SCALARS, Sized)) and not _is_array(value):
                self._changing.add(name)
            elif name in function.__globals__ and name not in ("__name__", "__file__"):
                # Of a script's arguments, `args.width` counts, and `args.seed` need not.
                members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
                if attributes and attributes[0] in members and not callable(value):
                    name, value = f"{name}.{attributes[0]}", members[attributes[0]]
                self._definitions[name] = [self.describe(value)]
        closure = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # An empty cell.
                closure.append(cell.cell_contents)
        values = [function.__defaults__, function.__kwdefaults__, closure]
        return [bytecode.instructions(code), self.describe(values)]

    def _contents(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return [[self.describe(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, list | tuple):
            is_flat = set(map(type, value)) <= set(SCALARS)
            return digest(list(value)) if is_flat else list(map(self.describe, value))
        if isinstance(value, set | frozenset):
            return sorted(ascii(self.describe(item)) for item in value)
        if isinstance(value, partial):
            return self.describe([value.func, value.args, value.keywords])
        if _is_array(value):
            if hasattr(type(value), "to_dense"):  # A tensor, perhaps of a type that NumPy lacks.
                value = value.detach().cpu().to_dense()
                value = value.float() if "bfloat" in str(value.dtype) else value
            array = np.asarray(value)
            if array.dtype == object:
                return self.describe(array.tolist())
            return [array.shape, hashlib.sha256(array.tobytes()).hexdigest()]
        text = partial(re.sub, r" at 0x\w+", "")
        if hasattr(type(value), "named_parameters"):
            return [text(repr(value)), self.describe(value.state_dict())]
        is_users = not is_library(type(value).__module__, self._packages)
        if isinstance(value, Namespace | SimpleNamespace) or is_users:
            return self.describe(getattr(value, "__dict__", None) or text(repr(value)))
        wrapped = [getattr(value, name) for name in _WRAPPED if hasattr(value, name)]
        return self.describe(wrapped[0]) if wrapped else text(repr(value))


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__")
