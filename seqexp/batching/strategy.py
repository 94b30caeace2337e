"""What every batching strategy is: a pure function from lengths to a plan."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from seqexp.batching.plan import Plan
from seqexp.errors import SeqexpError
from seqexp.settings import SIZES, Count
from seqexp.utils.randomness import generator


@dataclass(frozen=True, kw_only=True)
class Strategy(ABC):
    """Exactly one of three settings sizes a step.

    Attributes:
        batch_size: The number of rows.
        max_tokens: A limit on rows times padded length, or on real tokens if they are packed.
        tokens_per_step: The mean number of real tokens.
    """

    batch_size: Count | None = None
    max_tokens: Count | None = None
    tokens_per_step: Count | None = None

    windowed: ClassVar[bool] = False
    """Whether it cuts sequences along time, which needs a model that carries state."""
    packed: ClassVar[bool] = False
    """Whether a step's sequences lie end to end, and not in padded rows."""

    def __post_init__(self) -> None:
        given = [name for name in SIZES if getattr(self, name) is not None]
        rule = "Set exactly one of batch_size, max_tokens and tokens_per_step"
        if not given:
            raise SeqexpError(f"{rule}.")
        if len(given) > 1:
            raise SeqexpError(f"{rule}, not {' and '.join(given)}; set the rest to null.")
        self._require_counts(*given)

    def _require_counts(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and (not isinstance(value, Integral) or int(value) < 1):
                raise SeqexpError(f"{name} must be a whole number above 0, not {value!r}.")

    def plan(self, lengths: ArrayLike, seed: int = 0, epoch: int = 0) -> Plan:
        """Plan a training epoch over (S,) sequence lengths, or refuse if one cannot fit."""
        lengths = as_lengths(lengths)
        misfit = self.misfit(lengths)
        if misfit is not None:
            index, reason = misfit
            raise SeqexpError(f"Sequence {index} {reason}.")
        return self._plan(lengths, generator(seed, epoch, "plan"))

    def evaluation_plan(self, lengths: ArrayLike) -> Plan:
        """Plan an evaluation. It may drop nothing, so a sequence over the budget runs alone."""
        return self._plan(as_lengths(lengths), generator(0, 0, "evaluation"))

    def misfit(self, lengths: np.ndarray) -> tuple[int, str] | None:
        """The longest sequence that cannot be trained on, if any, with the reason and the fix."""
        return None if self.windowed else too_long(lengths, "max_tokens", self.max_tokens)

    def joined_lanes(self) -> int | None:
        """The number of lanes into which running text is cut, if this strategy joins lines."""
        return None

    @abstractmethod
    def _plan(self, lengths: np.ndarray, random: np.random.Generator) -> Plan: ...


def as_lengths(lengths: ArrayLike) -> np.ndarray:
    array = np.asarray(lengths)
    if array.ndim != 1 or (array.size and (array.dtype.kind not in "iu" or array.min() < 0)):
        raise SeqexpError("lengths must hold one whole number, 0 or more, for each sequence.")
    return array.astype(np.int64, copy=False)


def too_long(lengths: np.ndarray, setting: str, limit: int | None) -> tuple[int, str] | None:
    if limit is None or lengths.max(initial=0) <= limit:
        return None
    longest = int(lengths.max())
    return int(lengths.argmax()), (
        f"has {longest:,} tokens, over {setting}={limit} ({(lengths > limit).sum():,} of "
        f"{len(lengths):,} sequences are). Raise {setting} to {longest} or more"
    )


def full_batches(count: int, rows: int) -> np.ndarray:
    """Batch sizes for `count` sequences: `rows` each, then the rest."""
    return np.diff(np.append(np.arange(0, count, rows), count))


def even_batches(count: int, steps: int) -> np.ndarray:
    """Batch sizes for `count` sequences that differ by one at most, as near `steps` as can be."""
    steps = max(1, min(steps, count))
    sizes = np.diff(np.arange(steps + 1) * count // steps)
    return sizes[sizes > 0]
