"""A run as the migrations see it."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

Content = dict[str, Any]

KEPT_DEFAULTS = "kept_defaults"
"""In `config.yaml`, the list of the keys that have an earlier release's default."""


@dataclass(frozen=True)
class StoredRun:
    """The plain contents of a run's files, each with its `format`.

    All but the config are empty if the run lacks the file, or if the caller has no use for it.
    """

    config: Content
    result: Content = field(default_factory=dict)
    environment: Content = field(default_factory=dict)
    checkpoint: Content = field(default_factory=dict)

    def files(self) -> tuple[Content, ...]:
        return self.config, self.result, self.environment, self.checkpoint

    def older_than(self, version: int) -> "StoredRun":
        """The same run, without the files that have reached this format already."""
        return StoredRun(*(f if f and f["format"] < version else {} for f in self.files()))

    def class_of(self, section: str) -> str:
        """The name of a section's class if it is built in, and otherwise an empty string."""
        target = str((self.config.get(section) or {}).get("_target_"))
        return target.rpartition(".")[2] if target.startswith("seqexp.") else ""

    def fill(self, section: str, implied: Mapping[str, Any]) -> None:
        """Write out the values that the run implies by lacking these dotted keys."""
        for key, value in implied.items():
            *parents, name = f"{section}.{key}".split(".")
            content = self.config
            for parent in parents:
                content = content.setdefault(parent, {})
            if name not in content:
                content[name] = copy.deepcopy(value)
                self.keep([f"{section}.{key}"])

    def keep(self, keys: Iterable[str]) -> None:
        """Record that the run has these config keys, or lacks them, by an earlier default.

        A command that is repeated in the run's folder or sweep then keeps to that default.
        """
        self.config[KEPT_DEFAULTS] = sorted({*self.config.get(KEPT_DEFAULTS, ()), *keys})
