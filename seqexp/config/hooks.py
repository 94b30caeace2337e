"""The config's callbacks, metrics and weights of sources. Each is a dict by name."""

from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

from seqexp.config.components import accepts, bind, checked, target
from seqexp.data.reader import Reader
from seqexp.errors import SeqexpError
from seqexp.runs.code import entries_of
from seqexp.settings import NonNegative

T = TypeVar("T")


def bind_each(config: Mapping[str, Any], group: str, base: type[T]) -> dict[str, partial[T]]:
    """For each of the group's entries, a function that builds it."""
    return {
        name: bind(f"{group}.{name}", target(f"{group}.{name}", settings, base), settings)
        for name, settings in entries_of(config, group).items()
    }


def source_weights(dataset: Mapping[str, Any], reader: Reader) -> dict[str, float]:
    """`dataset.weights`, unless a user's reader has such a key of its own."""
    if dataset.get("weights") is None or accepts(type(reader), "weights"):
        return {}
    weights = checked("dataset.weights", dataset["weights"], dict[str, NonNegative])
    if not any(weights.values()):
        raise SeqexpError("dataset.weights needs a source with a weight above 0.")
    return dict(weights)
