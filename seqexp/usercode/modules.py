"""A user's modules, found without importing them, and as they were when they were imported."""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from seqexp.errors import SeqexpError
from seqexp.usercode.bytecode import instructions, nested
from seqexp.usercode.syntax import FUNCTIONS, Syntax, defined_name, parse
from seqexp.utils.started import STARTED

SCALARS = (type(None), bool, int, float, complex, str, bytes)

_LIBRARIES = {"seqexp", "torch", "numpy", *sys.stdlib_module_names}
"""These are libraries even where they are installed from a working copy."""

_found: dict[tuple[str, str | None], "Module"] = {}
"""By name and file, so that each text is parsed once."""


@dataclass(eq=False)
class Module:
    """`content` is that of its file. A package without `__init__.py` has neither."""

    name: str
    spec: ModuleSpec
    content: bytes

    @property
    def folders(self) -> list[str]:
        """Where its submodules are, if it is a package."""
        return list(self.spec.submodule_search_locations or ())

    @property
    def package(self) -> str:
        return self.name if self.folders else self.name.rpartition(".")[0]

    @property
    def file(self) -> str:
        """Its path from a folder on `sys.path`."""
        suffix = Path(self.spec.origin or "").name.partition(".")[2]
        return self.name.replace(".", "/") + ("/__init__." if self.folders else ".") + suffix

    @cached_property
    def syntax(self) -> Syntax:
        return parse(self.content, self.package)

    @cached_property
    def reassigned(self) -> set[str]:
        """The globals, and the attributes of anything but `self`, to which it assigns again."""
        names = set()
        for statement in self.syntax.tree.body:
            is_definition = defined_name(statement)
            for node in ast.walk(statement):
                match node:
                    case ast.Global():
                        names.update(node.names)
                    case ast.Name(ctx=ast.Store()) if not is_definition:
                        names.add(node.id)
                    case ast.Attribute(ctx=ast.Store()) if ast.unparse(node.value) != "self":
                        names.add(node.attr)
        return names

    @cached_property
    def functions(self) -> list[tuple[str, Any]]:
        """The name and the instructions of each function and class in its source."""
        with suppress(SyntaxError, ValueError):
            compiled = compile(self.content, self.file, "exec", dont_inherit=True)
            return [(code.co_qualname, instructions(code)) for code in nested(compiled)]
        return []

    @property
    def namespace(self) -> Mapping[str, Any]:
        """Empty until it is imported."""
        return getattr(sys.modules.get(self.name), "__dict__", {})


def is_library(name: str, packages: Collection[str]) -> bool:
    """Whether the module is Python's own or an installed copy. `packages` count as the user's."""
    top = name.partition(".")[0]
    if top in _LIBRARIES or top in packages or top == "__main__":
        return top in _LIBRARIES
    spec = _spec(top)
    places = [spec.origin, *(spec.submodule_search_locations or ())] if spec else []
    paths = [Path(place).resolve() for place in places if place]
    return bool(paths) and all(
        {"site-packages", "dist-packages"} & set(path.parts)
        or path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
        for path in paths
    )


def find(name: str, folders: Sequence[str] = ()) -> Module | None:
    """The module, on Python's path or else in `folders`.

    An edit to a module that is imported takes effect on a reload, and is seen only then.
    """
    spec = None if name == "__main__" else _spec(name, folders)
    if spec is None:
        return None
    if not spec.has_location:
        return Module(name, spec, b"") if spec.submodule_search_locations else None
    known = _found.get((name, spec.origin))
    if known and known.spec is spec:
        return known
    try:
        content = spec.loader.get_data(spec.origin)  # type: ignore[union-attr]
    except (OSError, AttributeError):
        return None
    if not known or known.content != content:
        known = _found[name, spec.origin] = Module(name, spec, content)
    known.spec = spec
    return known


def _spec(name: str, extra: Sequence[str] = ()) -> ModuleSpec | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    package, _, last = name.rpartition(".")
    if not package:
        return (find_spec(name) or PathFinder.find_spec(name, extra)) if name else None
    # `find_spec` would import the package.
    folders = getattr(_spec(package, extra), "submodule_search_locations", None)
    return PathFinder.find_spec(last, list(folders)) if folders else None


def require_current(modules: Collection[Module]) -> None:
    """Refuse functions in memory that were compiled from an earlier text of these modules."""
    edited = {module.spec.origin: module for module in modules if _written_since_start(module)}
    for module in modules if edited else ():
        for code in _functions_in(module.namespace):
            home = edited.get(code.co_filename)
            # A reload leaves behind the definitions that the edit removed.
            if not home or code.co_qualname.partition(".")[0] not in dict(home.functions):
                continue
            if (code.co_qualname, instructions(code)) not in home.functions:
                raise SeqexpError(
                    f"{code.co_filename} has been edited since {module.name} was imported, so "
                    f"Python still runs the earlier {code.co_qualname}. Reload {module.name}, or "
                    "start Python again."
                )


def _written_since_start(module: Module) -> bool:
    # Another loader, such as pytest's, may rewrite the code that it imports.
    if type(module.spec.loader) is SourceFileLoader:
        with suppress(OSError):
            return Path(str(module.spec.origin)).stat().st_ctime > STARTED
    return False


def _functions_in(namespace: Mapping[str, Any]) -> Iterator[CodeType]:
    for value in list(namespace.values()):
        classes = value.__mro__ if isinstance(value, type) else ()
        for member in [value, *(each for kind in classes for each in vars(kind).values())]:
            function = _function_of(member)
            if function:
                yield function.__code__


def _function_of(member: Any) -> FunctionType | None:
    member = member.fget if isinstance(member, property) else member
    if isinstance(member, FunctionType | staticmethod | classmethod):
        member = inspect.unwrap(member)  # type: ignore[arg-type]
    return member if isinstance(member, FunctionType) else None


def overridden(body: list[ast.stmt], namespace: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The constants and defaults whose values in memory are not those in the source.

    A program may have set them, as in `mine.SCALE = 2`. A missing definition has the value "".
    """
    for name, node in {defined_name(node): node for node in body}.items():
        value = namespace.get(name)
        if isinstance(node, ast.ClassDef) and isinstance(value, type):
            yield from ((f"{name}.{key}", v) for key, v in overridden(node.body, vars(value)))
        elif isinstance(node, FUNCTIONS) and name not in namespace:
            # Python stores a private method under another name.
            if name and (name.endswith("__") or not name.startswith("__")):
                yield name, ""
        elif isinstance(node, FUNCTIONS):
            function = _function_of(value)
            defaults = getattr(function, "__defaults__", None) or ()
            if any(map(_differs, node.args.defaults, defaults)):
                yield name, [each for each in defaults if type(each) in SCALARS]
        elif name and name in namespace and _differs(getattr(node, "value", None), value):
            yield name, value


def _differs(node: ast.expr | None, value: Any) -> bool:
    if node is not None and type(value) in SCALARS:
        with suppress(ValueError, TypeError):
            return bool(ast.literal_eval(node) != value)
    return False
