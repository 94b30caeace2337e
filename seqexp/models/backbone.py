"""What every backbone is, and its state: nested plain containers of tensors, rows first."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from seqexp.errors import SeqexpError
from seqexp.models.packing import Packing

_own_losses: list[list[Tensor]] = []
"""A list for each open block. `torch.compile` could not trace a context variable."""

State: TypeAlias = Any


class Backbone(nn.Module, ABC):
    """Maps `(x, lengths, state)` to `(y, lengths, state)`, and knows no task.

    The constructor takes `input_size` first, then the model's config keys, and sets
    `output_size`. Padding in `x` may hold anything, and must not reach a real token's output.
    """

    output_size: int

    causal: ClassVar[bool] = True
    """Whether an output depends on no later token."""
    carries_state: ClassVar[bool] = True
    """Whether running a sequence in pieces, handing the state on, equals running it whole."""
    merges_windows: ClassVar[bool] = False
    """Whether a pass without gradients may take many windows in one call. Its memory must then
    grow only in proportion to T, and its dropout must not depend on where windows are cut."""

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> "type[Backbone]":
        """The class for these config keys, where they change one of the declarations above."""
        return cls

    @abstractmethod
    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        """(B, T, D) to (B, T, H). A backbone that subsamples returns shorter `y` and `lengths`.

        A state of `None` and one of zeros both mean that the rows start afresh. The state
        returned for a row that is shorter than T is undefined, since its sequence has ended.
        A tensor of the state may grow in dimension 1, and may come back with zeros at its front.
        """

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        """Optional: (N, D) sequences that lie end to end, to (N, H), as `forward` would give them.

        The state has a row for each sequence, and the one returned is that after its last token.
        It may be `None` unless `packing.wants_state`.
        """
        raise NotImplementedError

    @classmethod
    def packs(cls) -> bool:
        """Whether it has a `forward_packed`. One inherited past a new `forward` does not count.

        Nor does seqexp's in a user's subclass, whose own layers may expect padded rows.
        """
        first = next(c for c in cls.__mro__ if vars(c).keys() & {"forward", "forward_packed"})
        offered = "forward_packed" in vars(first) and first is not Backbone
        return offered and (is_built_in_class(cls) or not is_built_in_class(first))

    def no_weight_decay(self) -> Iterable[str]:
        """The names of parameters to spare from weight decay, besides biases and norms."""
        return ()

    def add_loss(self, losses: Tensor, lengths: Tensor) -> None:
        """Call it in `forward` to train on (B, T) losses of the backbone's own, such as a penalty.

        Each real token's weighs as much as one of the task's targets. No reported loss has them.
        """
        if _own_losses:
            real = torch.arange(losses.shape[1], device=losses.device) < lengths[:, None]
            add_own_losses([losses.where(real, 0).sum(dim=1)])


def is_built_in_class(kind: type) -> bool:
    return kind.__module__.startswith("seqexp.")


def require_one_a_token(backbone: Backbone, y: Any, tokens: int) -> Tensor:
    """The outputs of `forward_packed`, which may not subsample."""
    if not isinstance(y, Tensor) or y.shape != (tokens, backbone.output_size):
        raise SeqexpError(
            f"{type(backbone).__name__}.forward_packed must return (y, state), with y of the shape "
            f"({tokens}, {backbone.output_size}) for these tokens and its output_size."
        )
    return y


def add_own_losses(sums: Iterable[Tensor]) -> None:
    if _own_losses:
        _own_losses[-1].extend(sums)


@contextmanager
def own_losses() -> Iterator[list[Tensor]]:
    """Collect each row's sum of what backbones pass to `add_loss` within the block."""
    _own_losses.append([])
    try:
        yield _own_losses[-1]
    finally:
        _own_losses.pop()


BackboneFactory = Callable[[int], Backbone]
"""Builds a backbone of the configured kind for an input size."""


def map_state(function: Callable[..., Any], state: State, *others: State) -> State:
    """Apply `function` to each tensor, with its counterparts in `others`."""
    if state is None:
        return None
    if isinstance(state, Tensor):
        return function(state, *others)
    if type(state) is dict:
        return {key: map_state(function, state[key], *(o[key] for o in others)) for key in state}
    if type(state) in (tuple, list):
        return type(state)(map_state(function, *part) for part in zip(state, *others, strict=True))
    raise TypeError(f"State holds tensors in plain tuples, lists and dicts, not {type(state)}.")


def reset(state: State, rows: Tensor) -> State:
    """Zero the state of the rows where the (B,) mask is true."""
    return map_state(lambda t: t.masked_fill(rows.view(-1, *[1] * (t.ndim - 1)), 0), state)


def full_precision(like: Tensor) -> AbstractContextManager[Any]:
    """Switch autocast off on the tensor's device."""
    kind = like.device.type
    # torch 2.6 cannot compile `is_autocast_available`.
    active = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if active else nullcontext()


@contextmanager
def keeping_buffers(model: nn.Module) -> Iterator[None]:
    """Undo what a trial pass does to buffers, such as a norm's running statistics."""
    before = {name: buffer.clone() for name, buffer in model.named_buffers() if not is_lazy(buffer)}
    yield
    for name, values in before.items():
        if (buffer := model.get_buffer(name)).shape == values.shape:
            buffer.data.copy_(values)
