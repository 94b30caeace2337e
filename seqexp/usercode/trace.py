"""The definitions that a user's class depends on, followed through all of the user's modules."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from seqexp.usercode.modules import Module, find, is_library, overridden, require_current
from seqexp.usercode.objects import Objects
from seqexp.usercode.syntax import IMPORT_BY_NAME, Names, Statement, digest

_DOTTED = re.compile(r"\w+([.:]\w+)*\.?")


@dataclass
class Code:
    """The user's code behind some classes. It is empty for seqexp's own.

    Attributes:
        parts: For each class, a hash of each definition that it depends on, by name. What a
            module does when it is imported is under the module's name.
        files: The source, by its path from a folder on `sys.path`.
    """

    parts: dict[str, dict[str, str]] = field(default_factory=dict)
    files: dict[str, bytes] = field(default_factory=dict)

    @property
    def digests(self) -> dict[str, str]:
        return {name: digest(sorted(part.items())) for name, part in self.parts.items()}

    def add(self, kind: type, settings: Mapping[str, Any], target: str = "") -> None:
        """Add a class, and whatever its settings name if it imports modules by name.

        Args:
            target: The name by which a config found it, which may be in another module.
        """
        target = target or f"{kind.__module__}.{kind.__qualname__}"
        if target.startswith("seqexp."):
            return
        # A package that extends seqexp's classes is the user's, wherever it is installed.
        packages = {base.__module__.partition(".")[0] for base in kind.__mro__ if _extends(base)}
        trace = _Trace(packages)
        objects = Objects(packages, trace.use)
        objects.describe(kind)
        for text in [target, *(objects.texts if trace.imports_by_name else ())]:
            trace.use_dotted(text)
        self._finish(target, trace, objects.definitions)
        self.files |= objects.files
        for text in _texts(settings) if trace.imports_by_name else ():
            named = _Trace(packages)
            named.use_dotted(text)
            self._finish(text, named, {})

    def _finish(self, name: str, trace: "_Trace", in_memory: Mapping[str, Any]) -> None:
        definitions = {**trace.definitions(), **in_memory}
        if definitions:
            self.parts[name] = {key: digest(definitions[key]) for key in sorted(definitions)}
            self.files |= {m.file: m.content for m in trace.modules if m.spec.has_location}


def _extends(kind: type) -> bool:
    return any(base.__module__.startswith("seqexp.") for base in kind.__mro__)


def _texts(value: Any) -> Iterable[str]:
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [text for item in items for text in _texts(item)]
    return [value] if isinstance(value, str) else []


def _paths(text: str, home: Module | None) -> list[Path]:
    """What exists of that path, from the module's folder or from the working directory."""
    starts = [Path(str(home.spec.origin)).parent, Path.cwd()] if home else [Path.cwd()]
    return list(filter(os.path.exists, (start / text for start in starts)))


class _Trace:
    """Collects the statements that define the used names, and all that act on import."""

    def __init__(self, packages: Collection[str]) -> None:
        self.imports_by_name = False
        self._packages = packages
        self._folders: list[str] = []
        self._found: dict[str, Module | None] = {}
        self._pending: list[tuple[Module, Names]] = []
        self._used: set[tuple[Module, Names]] = set()
        self._statements: dict[Statement, Module] = {}

    @property
    def modules(self) -> list[Module]:
        return list(filter(None, self._found.values()))

    def use(self, name: str, names: Names) -> None:
        """Use a dotted name within a module or, without one, all of the module."""
        self.imports_by_name |= not IMPORT_BY_NAME.isdisjoint(names)
        module = self._import(name)
        if module and (module, names) not in self._used:
            self._used.add((module, names))
            self._pending.append((module, names))

    def use_dotted(self, text: str, home: Module | None = None) -> None:
        """Use what a string names: a module, something in one, or a file near `home`."""
        if text.endswith(".py"):
            for file in filter(os.path.isfile, _paths(text, home)):
                self._folders.append(str(file.parent))
                self.use(file.stem, ())
        elif _DOTTED.fullmatch(text):
            first, *rest = re.findall(r"\w+", text)
            self.use(first, tuple(rest))

    def definitions(self) -> dict[str, list[Any]]:
        while self._pending:
            while self._pending:
                self._follow(*self._pending.pop())
            self._use_unnamed()
        require_current(self.modules)

        found: dict[str, list[Any]] = defaultdict(list)
        for module, name in {(module, names[0]) for module, names in self._used if names}:
            if name in module.syntax.aliases:
                meanings = (".".join([home, *rest]) for home, rest in module.syntax.aliases[name])
                found[f"{module.name}.{name}"].append(sorted(meanings))
        changing = {name for module in self.modules for name in module.reassigned}
        for module in self.modules:
            for statement in filter(self._statements.__contains__, module.syntax.statements):
                found[f"{module.name}.{statement.name}".rstrip(".")].append(statement.digest)
            body = module.syntax.tree.body if module.namespace else []
            for name, value in overridden(body, module.namespace):
                key = f"{module.name}.{name.partition('.')[0]}"
                if key in found and name.rpartition(".")[2] not in changing:
                    found[key].append([name, value])
        return found

    def _import(self, name: str, within: Names = ()) -> Module | None:
        """The user's module of that name. `within` may name a submodule to import as well."""
        if name not in self._found:
            package = name.rpartition(".")[0]
            is_users = self._import(package) if package else not is_library(name, self._packages)
            module = self._found.setdefault(name, find(name, self._folders) if is_users else None)
            if module:
                self._pending.append((module, ("",)))
        if within:
            self._import(f"{name}.{within[0]}")
        return self._found[name]

    def _follow(self, module: Module, names: Names) -> None:
        """The name "" stands for all that importing the module does."""
        syntax = module.syntax
        stars = [name for name, _ in syntax.aliases.get("*", ())]
        if not names:
            submodules = [found.name for found in iter_modules(module.folders)]
            for name in [*(each.name for each in syntax.statements), *syntax.aliases, *submodules]:
                if name != "__main__":
                    self.use(module.name, (name,))
            return
        first, rest = names[0], names[1:]
        if not first:
            for imported in syntax.imports:
                self._import(*imported)
        for statement in syntax.statements:
            if statement.name == first and statement not in self._statements:
                self._statements[statement] = module
                # A function may extend Python's path, just before it imports from there.
                if any(reference[:2] == ("sys", "path") for reference in statement.references):
                    texts = ["", *sorted(statement.texts)]
                    self._folders += [str(path) for text in texts for path in _paths(text, module)]
                for imported in statement.imports:
                    self._import(*imported)
                for reference in statement.references:
                    self.use(module.name, reference)
        for name, within in syntax.aliases.get(first, ()):
            self.use(name, (*within, *rest))
        for name in stars:
            self.use(name, names)
        if module.folders and first.isidentifier():
            self.use(f"{module.name}.{first}", rest)

    def _use_unnamed(self) -> None:
        """Where code reaches things by strings, use all that it could mean."""
        if any(statement.reflects for statement in self._statements):
            for module in self.modules:
                for name in [*(s.name for s in module.syntax.statements), *module.syntax.aliases]:
                    self.use(module.name, (name,))
        for statement, module in self._statements.items() if self.imports_by_name else ():
            for text in statement.texts:
                self.use_dotted(text, module)
            is_relative = {("__package__",), ("__name__",)} & statement.references
            if (
                is_relative
                and module.package
                and IMPORT_BY_NAME.intersection(chain(*statement.references))
            ):
                self.use(module.package, ())
