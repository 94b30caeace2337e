"""When `dataset.folds` means cross-validation. A user's reader may have such a key of its own."""

from collections.abc import Mapping
from types import NoneType
from typing import Any, get_args, get_type_hints

from omegaconf import DictConfig, OmegaConf

from seqexp.errors import SeqexpError


class EveryFold(BaseException):
    """A run has turned out to be a sweep over folds. Hydra would print any `Exception`."""


def cross_validates(dataset: Mapping[str, Any]) -> bool:
    """Whether `folds` is set and is seqexp's key. Assembly reports a reader that is not found."""
    if not dataset.get("folds"):
        return False
    from seqexp.config.components import target
    from seqexp.data.reader import Reader, inherits

    try:
        return inherits(target("dataset", dataset, Reader), "folds")
    except SeqexpError:
        return False


def folds_to_sweep(config: DictConfig) -> range:
    """Every fold's number if the config sets `dataset.folds` and no `dataset.fold`."""
    dataset = {
        key: OmegaConf.select(config, f"dataset.{key}", throw_on_resolution_failure=False)
        for key in ("_target_", "folds", "fold")
    }
    folds = dataset["folds"]
    wants_all = type(folds) is int and folds > 1 and dataset["fold"] is None
    return range(1, folds + 1) if wants_all and cross_validates(dataset) else range(0)


def without_unset_folds(reader: type[Any], dataset: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the null `folds` and `fold` that every dataset gets, where the reader allows no null."""
    hints = get_type_hints(reader)
    unset = [k for k in ("folds", "fold") if NoneType not in get_args(hints[k])]
    return {k: v for k, v in dataset.items() if v is not None or k not in unset}
