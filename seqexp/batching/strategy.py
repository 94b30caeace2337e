"""What every batching strategy is: a pure function from lengths to a plan."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from numbers import Integral
from typing import ClassVar, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from seqexp.batching.orders import Order, arranged
from seqexp.batching.plan import Plan
from seqexp.batching.ramp import DividedPlan, divisions
from seqexp.errors import SeqexpError
from seqexp.settings import SIZES, Count, Positive
from seqexp.utils.randomness import generator


@dataclass(frozen=True, kw_only=True)
class Strategy(ABC):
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
    order: Order = "random"
    bin_size: Count = 1000
    cost: Literal["linear", "quadratic"] = "linear"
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
        if self.order not in get_args(Order):
            raise SeqexpError(f"order={self.order} is none of {', '.join(get_args(Order))}.")
        if self.cost not in ("linear", "quadratic"):
            raise SeqexpError(f"cost={self.cost} is neither linear nor quadratic.")
        if self.cost == "quadratic" and (self.batch_size or self.windowed):
            raise SeqexpError(
                "cost=quadratic sizes batches of whole sequences by their lengths. Set "
                "cost=linear, or use padded, packed or bucketed with max_tokens or tokens_per_step."
            )
        if self.ramp_epochs <= 0 or not (self.start_size is None or 0 < self.start_size <= 1):
            raise SeqexpError(
                "start_size is a share of the step, such as 0.25, and ramp_epochs is above 0."
            )

    def _require_counts(self, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and (not isinstance(value, Integral) or int(value) < 1):
                raise SeqexpError(f"{name} must be a whole number above 0, not {value!r}.")

    def plan(self, lengths: ArrayLike, seed: int = 0, epoch: int = 0, joined: bool = False) -> Plan:
        """Plan a training epoch over (S,) sequence lengths, or refuse if one cannot fit.

        Args:
            joined: Whether the sequences are the `joined_lanes` of one text. The plan may then cut
                that elsewhere, into pieces of its own `lengths`.
        """
        lengths = as_lengths(lengths)
        misfit = self.misfit(lengths)
        if misfit is not None:
            index, reason = misfit
            raise SeqexpError(f"Sequence {index} {reason}.")
        strategy = self
        if self.order == "sortagrad":
            strategy = replace(self, order="random" if epoch else "ascending")
        random = generator(seed, epoch, "plan")
        plan = self._for_training(strategy._plan(lengths, random), random, joined)
        return self._ramped(plan, epoch) if epoch < self.ramp_epochs else plan

    def evaluation_plan(self, lengths: ArrayLike) -> Plan:
        """Plan an evaluation. It may drop nothing, so a sequence over the budget runs alone."""
        shuffled = self if self.order == "random" else replace(self, order="random")
        return shuffled._plan(as_lengths(lengths), generator(0, 0, "evaluation"))

    def misfit(self, lengths: np.ndarray) -> tuple[int, str] | None:
        """The longest sequence that cannot be trained on, if any, with the reason and the fix."""
        if self.windowed:
            return None
        unit = "tokens" if self.cost == "linear" else "tokens at cost=quadratic"
        return too_long(self._costs(lengths), "max_tokens", self.max_tokens, unit)

    def idle_settings(self) -> list[tuple[str, str]]:
        """The settings that are changed although their option is off, each with that option."""
        ramps = self.start_size or getattr(self, "start_window", None)
        options = [
            ("bin_size", "order=alternating", self.order == "alternating"),
            ("quadratic_length", "cost=quadratic", self.cost == "quadratic"),
            ("ramp_epochs", "start_size or start_window", ramps),
        ]
        return [
            (key, option)
            for key, option, is_on in options
            if not is_on and getattr(self, key) != getattr(Strategy, key)
        ]

    def joined_lanes(self) -> int | None:
        """The number of lanes into which running text is cut, if this strategy joins lines."""
        return None

    @abstractmethod
    def _plan(self, lengths: np.ndarray, random: np.random.Generator) -> Plan: ...

    def _for_training(self, plan: Plan, random: np.random.Generator, joined: bool) -> Plan:
        """The plan with the options that evaluation does not have."""
        return plan

    def _costs(self, lengths: np.ndarray) -> np.ndarray:
        return lengths if self.cost == "linear" else lengths + lengths**2 / self.quadratic_length

    def _ordered(self, lengths: np.ndarray, shuffled: np.ndarray) -> np.ndarray:
        return arranged(lengths, shuffled, self.order, len(lengths) // self.bin_size)

    def _turns(self, batches: int, random: np.random.Generator) -> np.ndarray:
        """When each of the batches comes that were cut from the ordered sequences."""
        return random.permutation(batches) if self.order == "fixed" else np.arange(batches)

    def _start_window(self, plan: Plan) -> int:
        return plan.window

    def _ramped(self, plan: Plan, epoch: int) -> Plan:
        start_size, start_window = self.start_size or 1, self._start_window(plan)
        if start_size == 1 and start_window == plan.window:
            return plan
        before = np.cumsum(plan.tokens) - plan.tokens
        done = (epoch + before / max(1, plan.tokens.sum())) / self.ramp_epochs
        windows = np.maximum(
            start_window, -(-plan.window // divisions(start_window / plan.window, done))
        )
        return DividedPlan(plan, divisions(start_size, done), windows)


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
