"""What a folder already holds, and what may differ between a run and its continuation."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from seqexp.errors import SeqexpError, some
from seqexp.runs.directory import RunDirectory
from seqexp.settings import AUTO

if TYPE_CHECKING:
    from seqexp.runs.checkpoints import Checkpoints

log = logging.getLogger(__name__)

_BUDGETS = ("trainer.epochs", "trainer.total_tokens")
STOPPING = ("trainer.max_steps", "trainer.patience", "trainer.baselines", *_BUDGETS)
"""A finished run goes on only if one of these changes."""
INCIDENTAL = (
    "dataset.root",
    "trainer.device",
    "trainer.threads",
    "trainer.accumulate",
    "trainer.checkpoint_activations",
    "trainer.recompute_window",
    "trainer.memory",
    "trainer.compile",
    "trainer.max_time",
    "trainer.stop_diverged",
    "trainer.checkpoint_every",
    "trainer.checkpoint_minutes",
    "trainer.log_every",
    "logger",
    "choices",
)
"""These change no result beyond rounding. The data itself is compared by its provenance."""

SUGGESTED_FOR_ENCODER = (
    "embedding_size", "embedding_dropout", "word_dropout", "masking", "warping", "channels",
    "bag_size",
)  # fmt: skip
"""The keys of `dataset.suggests` that go to the encoder, unless the task has them too."""


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def is_under(key: str, names: Collection[str]) -> bool:
    """Whether a dotted key is one of the names, or lies within one."""
    return any(key == name or key.startswith(f"{name}.") for name in names)


def is_mere_suggestion(key: str, settings: Mapping[str, Any]) -> bool:
    """Whether a key of this flat config acts only through other keys, which follow it."""
    name = key.removeprefix("dataset.suggests.")
    if name != key and is_under(name, SUGGESTED_FOR_ENCODER):
        return settings.get(f"task.{name}") is not None
    return ".suggests." in key


def _allowed_changes(
    old: Mapping[str, Any], new: Mapping[str, Any], kept_defaults: Collection[str]
) -> dict[str, tuple[Any, Any]]:
    """The old and new value of each key that differs, or a refusal that names the differences."""
    after = flatten(new)
    before = {key: after[key] for key in after if key in kept_defaults} | flatten(old)
    changes: dict[str, tuple[Any, Any]] = {
        key: (before.get(key), after.get(key))
        for key in before | after
        if before.get(key) != after.get(key) and not is_mere_suggestion(key, after)
    }
    refused = [
        f"{key} was {before.get(key, 'not set')} and is now {after.get(key, 'not set')}"
        for key, (was, now) in changes.items()
        if not is_under(key, STOPPING + INCIDENTAL) or (key in _BUDGETS and not _grew(was, now))
    ]
    if refused:
        raise SeqexpError(
            f"This directory holds a run with other settings: {some(refused)}. Change them "
            "back, or choose another hydra.run.dir."
        )
    return changes


def _grew(was: object, now: object) -> bool:
    return isinstance(was, int) and isinstance(now, int) and now > was


@dataclass(frozen=True)
class Earlier:
    """The work that a folder holds.

    Attributes:
        last: The checkpoint to go on from.
        best: The best checkpoint, which is read only where there is no `last`.
        done: Whether the run is finished, and the config asks for no more.
    """

    last: dict[str, Any] | None = None
    best: dict[str, Any] | None = None
    result: dict[str, Any] = field(default_factory=dict)
    done: bool = False

    @property
    def has_weights(self) -> bool:
        return bool(self.last or self.best)

    @property
    def finished(self) -> bool:
        return self.result.get("status") == "finished"


def find_earlier(
    directory: RunDirectory,
    checkpoints: "Checkpoints",
    config: Mapping[str, Any],
    kept_defaults: Collection[str] = (),
) -> Earlier:
    """The work in a folder. A config under which any of it would be overwritten is refused.

    Args:
        kept_defaults: The config's keys that only spell out a default which the run had.
    """
    last = checkpoints.load_last()
    best = checkpoints.load_best() if last is None and checkpoints.best.exists() else None
    has_weights = bool(last or best)
    # Reading either file refuses one that is not a run's. A refused job may have no config.
    begun = has_weights or directory.config.exists()
    if not begun and directory.read_json(directory.result).get("status") != "finished":
        return Earlier()
    stored = directory.read_config()
    earlier = Earlier(last, best, directory.salvage_json(directory.result))
    if not has_weights and not earlier.finished:
        return Earlier()

    # Epochs that were left to the data can be raised from the number that was chosen.
    if stored["trainer"].get("epochs") == AUTO and config["trainer"].get("epochs") != AUTO:
        stored["trainer"]["epochs"] = earlier.result.get("chosen", {}).get("trainer.epochs", AUTO)
    changes = _allowed_changes(stored, config, kept_defaults)
    # Only a checkpoint can tell whether another root holds the same data.
    unchecked = "dataset.root" in changes and not has_weights
    extended = any(key in changes for key in STOPPING)
    if earlier.finished and not unchecked and not extended:
        return replace(earlier, done=True)

    if last is not None:
        _validate_resume(last["progress"], checkpoints, config["trainer"], changes)
    elif extended or not _stopped_at_first_save(earlier, stored["trainer"]):
        again = f", or start from its weights with init_from={directory.path}" if best else ""
        raise SeqexpError(
            f"{directory.path} holds a trained run, but no last.pt to go on from. Choose another "
            f"hydra.run.dir{again}."
        )
    return earlier


def _stopped_at_first_save(earlier: Earlier, trainer: Mapping[str, Any]) -> bool:
    """A kill between the first two saves leaves a best.pt, which a new start makes again."""
    ended = earlier.finished or "steps" in earlier.result or "finished_before" in earlier.result
    if ended or earlier.best is None:
        return False
    progress = earlier.best["progress"]
    first_validation = trainer.get("validate_every") or progress["steps"]
    return bool(progress["epoch"] <= 1 and progress["steps"] <= first_validation)


def _validate_resume(
    progress: Mapping[str, Any],
    checkpoints: "Checkpoints",
    trainer: Mapping[str, Any],
    changes: Mapping[str, tuple[Any, Any]],
) -> None:
    if progress["best"] and not checkpoints.best.exists():
        raise SeqexpError(
            f"{checkpoints.best} is missing, and the run would end by testing it. Restore it, or "
            "choose another hydra.run.dir."
        )
    limit = trainer.get("max_steps")
    if isinstance(limit, int) and limit < progress["steps"]:
        raise SeqexpError(
            f"trainer.max_steps={limit}, but this run is already at step {progress['steps']}."
        )
    if "trainer.total_tokens" in changes:
        was, now = changes["trainer.total_tokens"]
        log.warning("From %s tokens to %s: the schedule is stretched.", was, now)
    elif "trainer.epochs" in changes and trainer.get("total_tokens"):
        log.warning("trainer.epochs has no effect on this run. Raise trainer.total_tokens.")
    elif "trainer.epochs" in changes:
        was, now = changes["trainer.epochs"]
        log.warning("From %s epochs to %s: the schedule is stretched.", was, now)
