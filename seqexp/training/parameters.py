"""Finding a model's parameters by the names that `freeze`, `init_zero` and `optim.groups` take."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from seqexp.errors import SeqexpError, alternatives


def parameters_of(model: nn.Module, patterns: Sequence[str], key: str) -> list[nn.Parameter]:
    """The parameters of the named modules, and the named parameters.

    Args:
        patterns: Names as in a checkpoint, in which `*` matches any text. One that matches nothing
            is looked for within `encoder` and `head`.
        key: The config key that holds the patterns, for messages.
    """
    modules = {name: list(module.parameters()) for name, module in model.named_modules() if name}
    named = modules | {name: [parameter] for name, parameter in model.named_parameters()}
    found = []
    for pattern in patterns:
        names = _matching(named, pattern)
        if not names:
            names = _matching(named, f"encoder.{pattern}", f"head.{pattern}")
        if not names:
            known = [name for name, parameters in modules.items() if parameters]
            raise SeqexpError(
                f"{key}: the model has no part {pattern}. {alternatives(pattern, known)}"
            )
        found += [parameter for name in names for parameter in named[name]]
    return found


def _matching(named: dict[str, list[nn.Parameter]], *patterns: str) -> list[str]:
    """A module without parameters matches only if it is one of a task's three parts."""
    names = (name for name in named if named[name] or name in ("encoder", "backbone", "head"))
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
