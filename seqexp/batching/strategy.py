"""What every batching strategy is: a pure function from lengths to a plan."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import ClassVar, get_args

import numpy as np
from numpy.typing import ArrayLike

from seqexp.batching import cutting
from seqexp.batching.plan import Plan
from seqexp.batching.ramp import RampedPlan
from seqexp.errors import SeqexpError
from seqexp.settings import SIZES, Count, Positive
from seqexp.utils.randomness import generator


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """Exactly one of three settings sizes a step.

    Attributes:
        batch_size: The number of rows.
        max_tokens: A limit on rows times padded length, or on real tokens if they are packed.
        tokens_per_step: The mean number of real tokens.
        order: `random`; by length, `ascending` or `descending`; `sortagrad`, which is ascending in
            the first epoch only; `alternating`, in which random bins are sorted up and down in
            turn; or `fixed`, for the same batches of similar length in a new order each epoch.
        bin_size: The sequences in a bin of `alternating`.
        cost: With `quadratic`, n tokens count as `n + n**2 / quadratic_length` in a step's size.
        quadratic_length: The length at which a sequence counts twice.
        start_size: The share of a step's rows with which a batch-size ramp starts.
        ramp_epochs: The epochs, or the part of one, over which a ramp reaches the full size.
    """

    batch_size: Count | None = None
    max_tokens: Count | None = None
    tokens_per_step: Count | None = None
    order: cutting.Order = "random"
    bin_size: Count = 1000
    cost: cutting.Cost = "linear"
    quadratic_length: Count = 1000
    start_size: Positive | None = None
    ramp_epochs: Positive = 0.25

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
        self._require_counts(*given, "bin_size", "quadratic_length")
        for name, known in {"order": cutting.Order, "cost": cutting.Cost}.items():
            if getattr(self, name) not in get_args(known):
                raise SeqexpError(f"{name} must be one of {', '.join(get_args(known))}.")
        if self.cost == "quadratic" and (self.batch_size or self.windowed):
            raise SeqexpError(
                "cost=quadratic sizes batches of whole sequences by their lengths. Set "
                "cost=linear, or use padded, packed or bucketed with max_tokens or tokens_per_step."
            )
        if self.ramp_epochs <= 0 or not (self.start_size is None or 0 < self.start_size <= 1):
            raise SeqexpError("start_size must be a share, such as 0.25, and ramp_epochs above 0.")

    def _require_counts(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and (not isinstance(value, Integral) or int(value) < 1):
                raise SeqexpError(f"{name} must be a whole number above 0, not {value!r}.")

    def plan(self, lengths: ArrayLike, seed: int = 0, epoch: int = 0, joined: bool = False) -> Plan:
        """Plan a training epoch over (S,) sequence lengths, or refuse if one cannot fit.

        With `joined`, they are consecutive parts of one text, which the plan may cut anew.
        """
        lengths = as_lengths(lengths)
        if misfit := self.misfit(lengths):
            index, reason = misfit
            raise SeqexpError(f"Sequence {index} {reason}.")
        strategy = replace(self, order="random") if self.order == "sortagrad" and epoch else self
        random = generator(seed, epoch, "plan")
        plan = self._for_training(strategy._plan(lengths, random), random, joined)
        window = getattr(self, "start_window", None)
        if epoch >= self.ramp_epochs or not (self.start_size or window):
            return plan
        epochs = epoch + (plan.tokens.cumsum() - plan.tokens) / max(1, lengths.sum())
        done = epochs / self.ramp_epochs
        return RampedPlan(plan, done, self.start_size or 1, window or plan.window)

    def evaluation_plan(self, lengths: ArrayLike) -> Plan:
        """Plan an evaluation. It may drop nothing, so a sequence over the budget runs alone."""
        shuffled = replace(self, order="random")
        return shuffled._plan(as_lengths(lengths), generator(0, 0, "evaluation"))

    def misfit(self, lengths: np.ndarray) -> tuple[int, str] | None:
        """The longest sequence that cannot be trained on, if any, with the reason and the fix."""
        if self.windowed:
            return None
        unit = "tokens" if self.cost == "linear" else "tokens at cost=quadratic"
        return too_long(self._costs(lengths), "max_tokens", self.max_tokens, unit)

    def joined_lanes(self) -> int | None:
        """The number of lanes into which running text is cut, if this strategy joins lines."""
        return None

    def _plan(self, lengths: np.ndarray, random: np.random.Generator) -> Plan:
        """Unless a strategy does otherwise: put whole sequences in order, and cut that line."""
        pad_to = getattr(self, "pad_to", None) or 0
        order = self._ordered(lengths, random.permutation(len(lengths)))
        if self.batch_size:
            sizes = cutting.full_batches(len(order), self.batch_size)
        elif self.tokens_per_step:
            steps = round(lengths.sum() / self.tokens_per_step)
            if self.order == "random" and self.cost == "linear":
                sizes = cutting.even_batches(len(order), steps)
            else:
                sizes = cutting.equal_cost_batches(self._costs(lengths[order]), steps)
        else:
            assert self.max_tokens
            fill = cutting.fill_packed if self.packed else cutting.fill_padded
            sizes = fill(self._costs(lengths[order].clip(pad_to or 1)), self.max_tokens)
        turns = self._turns(len(sizes), random)
        return Plan.of_batches(lengths, order, sizes, turns, pad_to=pad_to)

    def _for_training(self, plan: Plan, random: np.random.Generator, joined: bool) -> Plan:
        """The plan with the options that evaluation does not have."""
        return plan

    def _costs(self, lengths: np.ndarray) -> np.ndarray:
        return lengths if self.cost == "linear" else lengths + lengths**2 / self.quadratic_length

    def _ordered(self, lengths: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
        return cutting.arranged(lengths, shuffled, self.order, len(lengths) // self.bin_size)

    def _turns(self, batches: int, random: np.random.Generator) -> np.ndarray:
        """When each of the batches comes that were cut from the ordered sequences."""
        return random.permutation(batches) if self.order == "fixed" else np.arange(batches)


def as_lengths(lengths: ArrayLike) -> np.ndarray:
    array = np.asarray(lengths)
    if array.ndim != 1 or (array.size and (array.dtype.kind not in "iu" or array.min() < 0)):
        raise SeqexpError("lengths must hold one whole number, 0 or more, for each sequence.")
    return array.astype(np.int64, copy=False)


def too_long(
    lengths: np.ndarray, setting: str, limit: int | None, unit: str = "tokens"
) -> tuple[int, str] | None:
    if limit is None or lengths.max(initial=0) <= limit:
        return None
    longest = int(np.ceil(lengths.max()))
    return int(lengths.argmax()), (
        f"has {longest:,} {unit}, over {setting}={limit} ({(lengths > limit).sum():,} of "
        f"{len(lengths):,} sequences are). Raise {setting} to {longest} or more"
    )
