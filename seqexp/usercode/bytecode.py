"""What a compiled function does and refers to, whatever the layout of its source."""

import dis
from bisect import bisect_left
from collections.abc import Iterator
from itertools import takewhile
from types import CodeType
from typing import Any

_FILLERS = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_ITEM_STORES = (("LOAD_FAST", "STORE_SUBSCR"), ("LOAD_CONST", "STORE_SUBSCR"))
_MUTATORS = {"add", "append", "clear", "extend", "pop", "setdefault", "update"}


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of all that is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def instructions(code: CodeType) -> list[Any]:
    """The arguments' names and the instructions, without line numbers or the docstring."""
    steps = _steps(code)
    offsets = [step.offset for step in steps]
    found: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in steps:
        argument = step.argval if step.opcode in dis.hasname else step.arg
        if step.opcode in dis.hasjrel:
            argument = bisect_left(offsets, step.argval)
        elif step.opcode in dis.hasconst:
            argument = _constant(code.co_consts[step.arg or 0])
        found.append(("LOAD_ATTR" if step.opname in _ATTRIBUTES else step.opname, argument))
    return found


def global_uses(code: CodeType) -> Iterator[tuple[str, tuple[str, ...], bool]]:
    """Each use of a global: its name, the attributes or key taken from it, and if it changes."""
    for steps in map(_steps, nested(code)):
        for index, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL"):
                rest = steps[index + 1 :]
                names = tuple(s.argval for s in takewhile(lambda s: s.opname in _ATTRIBUTES, rest))
                following = tuple(s.opname for s in rest[:2])
                stores = following in _ITEM_STORES
                mutates = stores or not _MUTATORS.isdisjoint(names[:1])
                if following == ("LOAD_CONST", "BINARY_SUBSCR") and type(rest[0].argval) is str:
                    names = (rest[0].argval,)
                yield step.argval, names, mutates or step.opname == "STORE_GLOBAL"


def imported_modules(code: CodeType) -> list[str]:
    steps = (step for inner in nested(code) for step in _steps(inner))
    return [step.argval for step in steps if step.opname == "IMPORT_NAME"]


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname not in _FILLERS]


def _constant(value: Any) -> Any:
    if isinstance(value, CodeType):
        return instructions(value)
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else ascii(value)
