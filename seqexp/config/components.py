"""A config section names a class with `_target_`. Its typed constructor defines the other keys."""

import inspect
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from datetime import timedelta
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError

from seqexp.config.settings import conf_folder
from seqexp.errors import SeqexpError, alternatives
from seqexp.runs.code import code_of, named_classes
from seqexp.usercode.trace import Code

T = TypeVar("T")

_LOOSE = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False)
_REASONS = {
    "callable_type": "it should name a class, as in module.Class",
    "predicate_failed": "it is not a known one",
    "time_delta_parsing": "it should be seconds or HH:MM:SS",
}


def _imported(name: str) -> Any:
    try:
        return resolve_name(name)
    except AttributeError:
        # resolve_name hides why a module within a package could not be imported.
        import_module(re.sub(r"[.:]\w+$", "", name))
        raise


def target(section: str, config: Mapping[str, Any], base: type[Any]) -> Any:
    """The class that the section names, which must extend `base`."""
    return class_named(f"{section}._target_", config.get("_target_"), base)


def class_named(key: str, name: object, base: type[Any]) -> Any:
    """The class that the value of a config key names, which must extend `base`."""
    if not isinstance(name, str):
        raise SeqexpError(f"{key} must name a class, as in module.Class.")
    # `python -m` has the working directory on the path, and the console script should too. But
    # only for a user's code: in another's run, a library's optional import could find a file.
    if not is_built_in(name) and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = _imported(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SeqexpError(
            f"Cannot import {key}={name}: {error}. Give it as module.Class, with the "
            "module in the working directory or on PYTHONPATH."
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise SeqexpError(f"{key}={name} must be a subclass of {base.__name__}.")
    return found


def import_code(config: Mapping[str, Any]) -> Code:
    """The user's code that a config names, before the config is assembled."""
    for key, name, _ in named_classes(config):
        class_named(key, name, object)
    return code_of(config)


def bind(section: str, kind: type[T], config: Mapping[str, Any], later: int = 0) -> partial[T]:
    """`kind` with its checked settings. The first `later` arguments are left to the caller."""
    hints = _hints(kind)
    keys = keys_of(kind, later)
    settings = {}
    for key, value in config.items():
        if key == "_target_":
            continue
        if key not in keys and not _has_kwargs(kind):
            raise unknown_key(section, key, keys)
        settings[key] = checked(f"{section}.{key}", value, hints.get(key, Any))
    for key, parameter in keys.items():
        if parameter.default is parameter.empty and key not in settings:
            raise SeqexpError(f"{section}.{key} must be set.")
    return partial(kind, **settings)


def keys_of(kind: type[Any], later: int = 0) -> dict[str, inspect.Parameter]:
    """The constructor's config keys: its named arguments, less those that seqexp passes."""
    parameters = list(inspect.signature(kind).parameters.values())[later:]
    named = (p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
    return {parameter.name: parameter for parameter in named if parameter.name != "upstream"}


def inherited_defaults(kind: type[Any]) -> tuple[str, list[str]]:
    """The name of a class's nearest built-in ancestor, and the keys whose default is from there."""
    parent = next((base for base in kind.__mro__ if base.__module__.startswith("seqexp.")), object)
    # A constructor with `**kwargs` is taken to pass on the keys that it does not name.
    keys = keys_of(parent) | keys_of(kind) if _has_kwargs(kind) else keys_of(kind)
    same = [k for k, p in keys_of(parent).items() if k in keys and keys[k].default == p.default]
    return parent.__name__, same


def _has_kwargs(kind: type[Any]) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(kind).parameters.values())


def unknown_key(section: str, key: str, known: Iterable[str]) -> SeqexpError:
    names = [f"{section}.{name}" for name in known if name != key]
    others = alternatives(f"{section}.{key}", names) if names else "Its class takes no keys."
    return SeqexpError(f"Unknown key {section}.{key}. {others}")


def checked_key(section: str, kind: type[Any], key: str, value: Any) -> Any:
    """A value for one of the constructor's arguments."""
    return checked(f"{section}.{key}", value, _hints(kind).get(key, Any))


def build(section: str, kind: type[T], config: Mapping[str, Any]) -> T:
    make = bind(section, kind, config)
    try:
        return make()
    except SeqexpError as error:
        raise SeqexpError(f"In {section}: {error}") from error


def _hints(kind: type[Any]) -> dict[str, Any]:
    return get_type_hints(kind if is_dataclass(kind) else kind.__init__, include_extras=True)


def accepts(kind: type[Any], key: str, or_any: bool = False) -> bool:
    """Whether the constructor names the key or, with `or_any`, takes `**kwargs`."""
    return key in inspect.signature(kind).parameters or (or_any and _has_kwargs(kind))


def checked(key: str, value: Any, hint: Any) -> Any:
    """The config value as the type that its annotation names, or a refusal that says why not."""
    if isinstance(value, Mapping):
        if isinstance(hint, type) and is_dataclass(hint):
            return build(key, hint, value)
        for option in get_args(hint) if isinstance(hint, UnionType) else [hint]:
            if get_origin(option) is dict and is_dataclass(get_args(option)[1]):
                kind = get_args(option)[1]
                return {str(k): checked(f"{key}.{k}", item, kind) for k, item in value.items()}
    try:
        # The tuple lets one config apply to any hint, even to a class that has its own.
        valid = TypeAdapter(tuple[hint], config=_LOOSE).validate_python((value,))[0]
    except ValidationError as error:
        reasons = dict.fromkeys(_reason(e["type"], e["msg"]) for e in error.errors())
        advice = " For no value, write null." if value in ("None", "none") else ""
        raise SeqexpError(
            f"{key}={_as_typed(value)} is not valid: {', or '.join(reasons)}.{advice}"
        ) from error
    if isinstance(value, bool) and not isinstance(valid, bool):
        raise SeqexpError(f"{key}={_as_typed(value)} is not valid: it is not a switch.")
    if isinstance(valid, timedelta) and str(value).count(":") == 1:
        # pydantic takes 10:00 as hours, and Slurm as minutes.
        raise SeqexpError(f"{key}={value} is not valid: {_REASONS['time_delta_parsing']}.")
    return valid


def _reason(kind: str, message: str) -> str:
    return _REASONS.get(kind) or message.replace("Input", "it").partition(", unable to")[0]


def _as_typed(value: Any) -> str:
    if value is None:
        return "null"
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_built_in(name: object) -> bool:
    """Whether a file in `conf/` names this class, or it is one of PyTorch's optimisers.

    A prefix would not do: `seqexp.a.b.torch` leads through attributes into other packages.
    """
    return str(name) in _built_in() or bool(re.fullmatch(r"torch\.optim\.[A-Z]\w+", str(name)))


@cache
def _built_in() -> set[str]:
    texts = (file.read_text(encoding="utf-8") for file in conf_folder().glob("*/*.yaml"))
    return {name for text in texts for name in re.findall(r"_target_: (\S+)", text)}
