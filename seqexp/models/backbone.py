"""What every backbone is, and its state: nested plain containers of tensors, rows first."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from inspect import isfunction
from typing import Any, ClassVar, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from seqexp.errors import SeqexpError
from seqexp.models.aux_losses import open_blocks
from seqexp.models.packing import Packing
from seqexp.utils.declarations import declares, reset_undeclared

State: TypeAlias = Any


class Backbone(nn.Module, ABC):
    """The network that mixes information along a sequence. It knows no data and no task.

    The constructor takes `input_size` (D) first, then the model's config keys, and sets
    `output_size` (H).

    `forward_packed`, `merges_windows`, `keeps_length` and `batch_first_dropout` open fast paths. A
    subclass inherits them unless it defines a method, `__init__` included, since its new layers
    may break their promises. It then declares them again: `forward_packed = LSTM.forward_packed`.
    """

    output_size: int

    causal: ClassVar[bool] = True
    """Whether an output depends on no later token."""
    carries_state: ClassVar[bool] = True
    """Whether running a sequence in windows, handing the state on, equals running it at once."""
    merges_windows: ClassVar[bool] = False
    """Whether a pass without gradients may take many windows in one call. Its memory must then
    grow only in proportion to T, and its dropout must not depend on where windows are cut."""
    keeps_length: ClassVar[bool | None] = None
    """Whether there is one output for each input token. With None, a trial pass finds out."""
    batch_first_dropout: ClassVar[bool] = False
    """Whether each `seqexp.Dropout` gets (B, T, features), with the B and T of the input. If not,
    trial passes find each call's dimensions."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        reset_undeclared(cls, merges_windows=False, keeps_length=None, batch_first_dropout=False)
        for name in ("forward", "forward_packed"):
            method = vars(cls).get(name)
            if isfunction(method) and not hasattr(method, "validates_state"):
                setattr(cls, name, _validating_state(cls, method, name == "forward_packed"))

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> "type[Backbone]":
        """The class to build for these config keys, where they change one of its declarations."""
        return cls

    @abstractmethod
    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        """Run a padded batch.

        Args:
            x: (B, T, D), padded at the end. Padding may hold anything, and must not reach a real
                token's output.
            lengths: (B,) the real tokens in each row.
            state: What the call before returned: tensors of B rows in plain tuples, lists and
                dicts. `None` and zeros both mean that the rows start afresh.

        Returns:
            y: (B, T, H), or shorter in a backbone that subsamples.
            lengths: (B,) the real outputs in each row.
            state: It is undefined for a row that is shorter than T, whose sequence has ended. A
                tensor may grow in dimension 1, and may come back with zeros at its front.
        """

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        """Optional: compute what `forward` does, for B sequences that lie end to end.

        Args:
            x: (N, D) the tokens of all sequences.
            packing: Where each sequence lies in `x`.
            state: As in `forward`, with a row for each sequence.

        Returns:
            y: (N, H).
            state: After each sequence's last token. It may be `None` unless `packing.wants_state`.
        """
        raise NotImplementedError

    @classmethod
    def packs(cls) -> bool:
        """Whether the class declares a `forward_packed`."""
        return declares(cls, "forward_packed") and cls.forward_packed is not Backbone.forward_packed

    def state_shapes(self) -> State:
        """Optional: the state's containers, with a `torch.Size` for one row of each tensor.

        A first size of -1 may grow. The `forward` and `forward_packed` of the class that defines
        this refuse any other state. Without it, they only require the right number of rows.
        """
        return None

    def no_weight_decay(self) -> Iterable[str]:
        """The names of parameters to spare from weight decay, besides biases and norms."""
        return ()

    def add_loss(self, losses: Tensor, lengths: Tensor) -> None:
        """Train on an auxiliary loss too, such as a penalty. Call this in `forward`.

        No reported loss includes it.

        Args:
            losses: (B, T). Each real token's loss weighs as much as one of the task's targets.
            lengths: (B,) the real tokens in each row.
        """
        if open_blocks:
            open_blocks[-1].add(losses.where(real_tokens(losses, lengths), 0).sum(dim=1))


class PoolingBackbone(Backbone):
    """A backbone that pools its outputs in its own way, where a sequence has one label."""

    members: tuple[int, ...]
    """The sizes of the pooled vector's parts. Each is trained to predict alone, and the model's
    logits are a mean of theirs."""
    nests: ClassVar[bool] = False
    """Whether it can read its own pooled vectors, and so pool words and then sentences."""

    @abstractmethod
    def pool(self, y: Tensor, lengths: Tensor) -> Tensor:
        """From whole sequences' (B, T, H) outputs to (B, F), where F is the sum of `members`."""


class FeatureMap(PoolingBackbone):
    """A backbone that takes its constants from the data."""

    emphasis: np.ndarray
    """(F,) the relative size that a closed-form head gives each of `pool`'s features."""

    @abstractmethod
    def adapt(self, sample: Iterable[Tensor], random: np.random.Generator) -> None:
        """Fit buffers to the (T, D) inputs of training sequences in a random order, only once."""


BackboneFactory = Callable[[int], Backbone]
"""Builds a backbone of the configured kind for an input size."""


def real_tokens(x: Tensor, lengths: Tensor) -> Tensor:
    """The (B, T) mask of the tokens in (B, T, ...) that are not padding."""
    return torch.arange(x.shape[1], device=x.device) < lengths[:, None]


def _validating_state(owner: type[Backbone], method: Any, packed: bool) -> Callable[..., Any]:
    """A wrong state may broadcast, or make a kernel write out of bounds, so none gets that far."""
    shapes_of = vars(owner).get("state_shapes", Backbone.state_shapes)

    @wraps(method)
    def validated(self: Backbone, *args: Any, **kwargs: Any) -> Any:
        state = args[2] if len(args) > 2 else kwargs.get("state")
        if state is not None:
            if packed:
                rows = len(args[1] if len(args) > 1 else kwargs["packing"])
            else:
                rows = (args[0] if args else kwargs["x"]).shape[0]
            shapes = shapes_of(self) if owner.carries_state or self.carries_state else ()
            if not state_fits(state, rows, shapes):
                each = "" if shapes is None else f", with {shapes or 'no state'} in each"
                message = (
                    f"The state's sizes {map_state(Tensor.size, state)} do not fit "
                    f"{type(self).__name__}, which takes the input's {rows} rows first{each}. "
                    "A state of None starts afresh."
                )
                raise ValueError(message.replace("torch.Size", "Size"))
        return method(self, *args, **kwargs)

    # The compiler allows only a few graphs for each code object.
    function: Any = validated
    function.__code__ = function.__code__.replace()
    function.validates_state = True
    return validated


def state_fits(state: State, rows: int, shapes: State = None) -> bool:
    """Whether each tensor has these rows, and then any sizes that `shapes` gives it."""
    if isinstance(state, Tensor):
        if not isinstance(shapes, torch.Size):
            return shapes is None and state.shape[:1] == (rows,)
        grown = state.shape[1:2] if -1 in shapes[:1] else shapes[:1]
        return state.shape == (rows, *grown, *shapes[1:])
    if not isinstance(state, tuple | list | dict):
        return state is None or shapes is None
    keys = list(state) if isinstance(state, dict) else range(len(state))
    if shapes is None:
        return all(state_fits(state[key], rows) for key in keys)
    alike = not isinstance(shapes, torch.Size) and len(state) == len(shapes)
    return alike and all(state_fits(state[key], rows, shapes[key]) for key in keys)


def validate_packed_output(backbone: Backbone, y: Any, tokens: int) -> Tensor:
    """Return the `y` of `forward_packed`, after checking that it has one row for each token."""
    if not isinstance(y, Tensor) or y.shape != (tokens, backbone.output_size):
        raise SeqexpError(
            f"{type(backbone).__name__}.forward_packed must return (y, state), with y of the shape "
            f"({tokens}, {backbone.output_size}) for these tokens and its output_size."
        )
    return y


def map_state(function: Callable[..., Any], state: State, *others: State) -> State:
    """Apply `function` to each tensor of a state, with its counterparts in `others`."""
    if state is None:
        return None
    if isinstance(state, Tensor):
        return function(state, *others)
    container = type(state)
    # A checkpoint holds no classes, so it could not restore a named tuple or the like.
    if container not in (tuple, list, dict):
        raise TypeError(f"State holds tensors in plain tuples, lists and dicts, not {container}.")
    if isinstance(state, dict):
        return {key: map_state(function, state[key], *(o[key] for o in others)) for key in state}
    return container(map_state(function, *part) for part in zip(state, *others, strict=True))


def reset(state: State, rows: Tensor) -> State:
    """Zero the state of the rows where the (B,) mask is true."""
    return map_state(lambda t: t.masked_fill(rows.view(-1, *[1] * (t.ndim - 1)), 0), state)


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Switch autocast off on the tensor's device."""
    kind = like.device.type
    # torch 2.6 cannot compile `is_autocast_available`.
    active = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if active else nullcontext()


def copy_buffers(model: nn.Module) -> dict[str, Tensor]:
    return {name: buffer.clone() for name, buffer in model.named_buffers() if not is_lazy(buffer)}


def load_buffers(model: nn.Module, values: Mapping[str, Tensor]) -> None:
    """A buffer that has taken another shape, as a cache may, stays as it is."""
    for name, buffer in model.named_buffers():
        if name in values and buffer.shape == values[name].shape:
            buffer.data.copy_(values[name])


@contextmanager
def keeping_buffers(model: nn.Module) -> Iterator[None]:
    """Undo what a trial pass does to buffers, such as a norm's running statistics."""
    before = copy_buffers(model)
    yield
    load_buffers(model, before)
