"""Which settings are left to the size of the data. Nothing here imports PyTorch.

A dataset that suggests `min_steps` leaves them at `auto`, unless the user has chosen them. The
stored config keeps that word, so the folds and seeds of one experiment have equal settings.
"""

from collections.abc import Collection, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from seqexp.settings import AUTO

_SUGGESTED = (("batching", "tokens_per_step"), ("trainer", "epochs"), ("dataset", "min_count"))


def leave_to_data(
    config: dict[str, Any], composed: DictConfig, given: Collection[str], usual: Mapping[str, Any]
) -> None:
    """Put `auto` in each key that still follows the dataset's built-in suggestion.

    Args:
        given: The command line's keys.
        usual: What seqexp's own files say.
    """
    suggests = config["dataset"]["suggests"]
    written: Any = OmegaConf.to_container(composed.dataset.suggests)
    for section, key in _SUGGESTED:
        if key not in suggests or config[section].get(key) != suggests[key]:
            continue
        follows = composed[section].get(key) is None or OmegaConf.is_interpolation(
            composed[section], key
        )
        built_in = usual["dataset"]["suggests"] if "_target_" in usual["dataset"] else written
        if follows and written[key] == built_in[key] and f"dataset.suggests.{key}" not in given:
            config[section][key] = AUTO
    # A few passes over a small corpus are too few steps to tell that learning has ended.
    trainer = config["trainer"]
    kept = trainer.get("patience") == usual["trainer"]["patience"]
    if trainer["epochs"] == AUTO and kept and "trainer.patience" not in given:
        trainer["patience"] = None
