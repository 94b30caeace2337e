"""What may differ between a run and its continuation."""

from collections.abc import Mapping
from typing import Any

from seqexp.errors import SeqexpError, some

STOPPING = ("trainer.max_steps", "trainer.patience", "trainer.epochs")
"""A finished run goes on only if one of these changes."""
INCIDENTAL = (
    "dataset.root",
    "trainer.device",
    "trainer.threads",
    "trainer.accumulate",
    "trainer.max_time",
    "trainer.checkpoint_every",
    "trainer.checkpoint_minutes",
    "trainer.log_every",
    "logger",
    "choices",
)
"""These change no result beyond rounding. The data itself is compared by its fingerprint."""


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def is_under(key: str, names: tuple[str, ...]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in names)


def allowed_changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each key that differs, or a refusal that names the differences."""
    before, after = flatten(old), flatten(new)
    changes: dict[str, tuple[Any, Any]] = {
        key: (before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key) and ".suggests." not in key
    }
    refused = [
        f"{key} was {was} and is now {now}"
        for key, (was, now) in changes.items()
        if not is_under(key, STOPPING + INCIDENTAL) or (key == "trainer.epochs" and now < was)
    ]
    if refused:
        raise SeqexpError(
            f"This directory holds a run with other settings: {some(refused)}. Change them "
            "back, or choose another hydra.run.dir."
        )
    return changes
