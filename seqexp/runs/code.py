"""The user's code that a run was trained with: its record, its copy, and what has changed since."""

import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from pydantic import BaseModel, ValidationError

from seqexp.errors import SeqexpError, alternatives, some
from seqexp.runs.directory import DamagedFile, RunDirectory
from seqexp.usercode.syntax import digest
from seqexp.usercode.trace import Code
from seqexp.utils.atomic import replacing

log = logging.getLogger(__name__)

CHOICES = ("same", "stored", "current")
SECTIONS = ("dataset", "encoder", "model", "task", "batching", "optim")
"""The sections of a config whose classes decide a result."""
HOOKS = ("callbacks", "metrics")
"""Those that hold any number of such classes, each under a name."""


def named_classes(config: Mapping[str, Any]) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """The key, the name and the settings of each class that decides a result."""
    for section in filter(config.get, SECTIONS):
        settings = dict(config[section])
        yield f"{section}._target_", settings.pop("_target_", None), settings
    for name in users_mixers(config.get("model") or {}):
        yield "model.mixers", name, {}
    for group in HOOKS:
        for name, settings in entries_of(config, group).items():
            yield f"{group}.{name}._target_", settings.pop("_target_", None), settings


def entries_of(config: Mapping[str, Any], group: str) -> dict[str, dict[str, Any]]:
    """A copy of the settings of each callback or metric, by its name. A null one is left out."""
    entries = {name: each for name, each in (config.get(group) or {}).items() if each is not None}
    if not all(isinstance(each, Mapping) for each in entries.values()):
        raise SeqexpError(f"Each of {group} needs a name, as in {group}.NAME._target_=mine.Class.")
    return {str(name): dict(each) for name, each in entries.items()}


def users_mixers(model: Mapping[str, Any]) -> list[str]:
    """The entries of `model.mixers` that name a class, as in `module.Class`."""
    names = model.get("mixers")
    names = names if isinstance(names, list | tuple) else ()
    return [name for name in map(str, names) if re.fullmatch(r"\w+(\.\w+)*[.:][A-Z]\w*", name)]


def code_of(config: Mapping[str, Any]) -> Code:
    """The user's code that a config names. Its classes must be importable."""
    code = Code()
    for key, name, settings in named_classes(config):
        kind = resolve_name(name)
        if not (key.startswith("callbacks.") and getattr(kind, "read_only", False)):
            code.add(kind, settings, name)
    return code


def version_of(digests: Mapping[str, str]) -> str:
    """The short name of a run's code, in its folder and in reports."""
    return digest(sorted(digests.items()))[:8]


class Record(BaseModel):
    """`code.json`. It is empty for a run that has no such file.

    Attributes:
        digests: A hash for each class. If the run went on after an edit, it covers both versions.
        definitions: The `Code.parts` with which it last trained.
    """

    digests: dict[str, str] = {}
    definitions: dict[str, dict[str, str]] = {}

    @classmethod
    def of(cls, directory: RunDirectory) -> "Record":
        try:
            return cls.model_validate(directory.read_stored(directory.code_record))
        except ValidationError as error:
            raise DamagedFile(f"{directory.code_record} is damaged. Restore it.") from error

    def edits(self, code: Code) -> list[str]:
        """The definitions that are not as they were."""
        both = self.definitions.keys() & code.parts.keys()
        changed = (self.definitions[name].items() ^ code.parts[name].items() for name in both)
        return sorted({name for items in changed for name, _ in items})

    def source(self, directory: RunDirectory) -> Path:
        return directory.code / version_of(self.digests)


def record_code(directory: RunDirectory, code: Code, resumed: bool) -> None:
    """Keep the source, and then the record that names it."""
    earlier = Record.of(directory) if resumed else Record()
    record = Record(digests=code.digests, definitions=code.parts)
    for name in earlier.digests.keys() & code.parts.keys():
        then, is_same = earlier.digests[name], earlier.definitions.get(name) == code.parts[name]
        record.digests[name] = then if is_same else digest([then, record.digests[name]])
    for name, content in code.files.items():
        with replacing(record.source(directory) / name) as scratch:
            scratch.write_bytes(content)
    if code.parts or directory.code_record.exists():
        directory.write_json(directory.code_record, record.model_dump())


def require_same_code(directory: RunDirectory, code: Code, advice: str) -> None:
    """Refuse code other than the run's. `advice` says what to do instead."""
    record = Record.of(directory)
    edits = record.edits(code)
    if edits:
        raise SeqexpError(
            f"Your code has been edited since {directory.path} was trained: {some(edits)}. The "
            f"source that it was trained with is in {record.source(directory)}. {advice}"
        )
    if code.parts and not record.digests:
        log.warning(
            "%s has no record of its code, so seqexp cannot tell whether %s has been edited since.",
            directory.path,
            some(code.parts),
        )


def modules_for(path: Path, choice: str) -> Callable[[], AbstractContextManager[None]]:
    """A context in which a run's classes are imported and used, for the user's choice of code."""
    if choice not in CHOICES:
        raise SeqexpError(f"code={choice!r} is not known. {alternatives(str(choice), CHOICES)}")
    return _StoredModules(RunDirectory(path)).imported if choice == "stored" else nullcontext


class _StoredModules:
    """A run's copy of its user's modules. Importing them runs them, so the user must ask for it."""

    def __init__(self, directory: RunDirectory) -> None:
        record = Record.of(directory)
        self._folder = record.source(directory).absolute()
        self._names = {path.name.partition(".")[0] for path in self._folder.glob("*")}
        self._modules: dict[str, ModuleType] = {}
        if not self._names:
            raise SeqexpError(f"{directory.path} holds no copy of any code of yours.")
        if "__main__" in self._names:
            raise SeqexpError(
                f"{directory.path} has classes from a script or a notebook, which seqexp does not "
                f"run. Define them again as in {self._folder / '__main__'}."
            )

    @contextmanager
    def imported(self) -> Iterator[None]:
        """Within the block, the copies take the place of the modules of the same names."""
        usual, writes_none = self._swap(self._modules), sys.dont_write_bytecode
        sys.meta_path.insert(0, self)
        sys.dont_write_bytecode = True
        try:
            yield
        finally:
            sys.dont_write_bytecode = writes_none
            sys.meta_path.remove(self)
            self._modules = self._swap(usual)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """A folder on `sys.path` would not do, since the code may put its own folders before it."""
        spec = PathFinder.find_spec(name, [str(self._folder)]) if name in self._names else None
        if spec and spec.submodule_search_locations:
            spec.submodule_search_locations = [str(self._folder / name)]
        return spec

    def _swap(self, modules: Mapping[str, ModuleType]) -> dict[str, ModuleType]:
        names = [name for name in sys.modules if name.partition(".")[0] in self._names]
        displaced = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(modules)
        return displaced
