"""The rules by which a subclass inherits what its parent declares.

A fast path is a promise about what a class's methods do. A subclass keeps its parent's promises
unless it defines a method, `__init__` included. It must then declare them again.
"""

import inspect
from typing import TypeVar

T = TypeVar("T")


def declares(cls: type, name: str) -> bool:
    """Whether `cls` sets the attribute, or inherits it through classes that define no method."""
    for base in cls.__mro__:
        if name in vars(base):
            return True
        if any(map(_is_method, vars(base).values())):
            return False
    return False


def reset_undeclared(cls: type, **defaults: object) -> None:
    """Give each of these attributes its default, unless `cls` declares it.

    A base class calls this from `__init_subclass__`.
    """
    for name, default in defaults.items():
        if not declares(cls, name):
            setattr(cls, name, default)


def nearest_nonempty(cls: type[T]) -> type[T]:
    """The class itself or, if it adds no public member to its parent, that ancestor which does."""
    for base in cls.__mro__[:-1]:
        members = [*vars(base), *inspect.get_annotations(base)]
        if not all(name.startswith("_") for name in members):
            return base
    return cls


def is_users(cls: object) -> bool:
    """Whether a class differs from its nearest ancestor in seqexp, in a method or a setting."""
    bases = getattr(cls, "__mro__", ())
    ours = next((base for base in bases if base.__module__.startswith("seqexp.")), cls)
    if ours is cls:
        return False
    return any(
        member is not inspect.getattr_static(ours, name, None)
        for name, member in inspect.getmembers_static(cls)
        if _is_method(member) or not name.startswith("_")
    )


def _is_method(member: object) -> bool:
    return inspect.isroutine(member) or isinstance(member, property)
