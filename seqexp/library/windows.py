"""Exact gradients in a window's memory, for a training loop of your own."""

from collections.abc import Callable, Iterable
from numbers import Number
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from seqexp.errors import SeqexpError
from seqexp.models.backbone import State
from seqexp.models.tape import Tape


def backward_in_windows(
    step: Callable[[Any, State], tuple[Tensor, State]],
    windows: Iterable[Any],
    state: State = None,
    loss: Callable[[list[Tensor]], Tensor] | None = None,
) -> Tensor:
    """Backpropagate through a whole sequence, while holding the activations of one window.

    It adds to each parameter's `grad` what `backward` would after one pass over all windows.

    Args:
        step: `step(window, state)` returns a window's loss and the next state, which it must not
            detach. It runs twice for each window, and draws the same random numbers from PyTorch.
        windows: What `step` gets in turn, such as `x.split(512, dim=1)`.
        state: What the first window starts from. It may be learned.
        loss: For a loss that needs the whole sequence, such as CTC. `step` then returns a window's
            outputs, and this turns the list of them into the loss.

    Returns:
        The total loss, detached.
    """
    windows = list(windows)
    if not windows:
        raise SeqexpError("backward_in_windows needs at least one window.")
    tape, initial, outputs = Tape(), state, []
    with torch.no_grad():
        for window in windows:
            tape.save(state)
            output, state = step(window, state)
            for value in tree_leaves(state):
                if not isinstance(value, Tensor | Number | str | None):
                    raise SeqexpError(
                        f"The state holds a {type(value).__name__}, through which no gradient "
                        "would pass. Return its tensors in tuples, lists or dicts."
                    )
            outputs.append(output.detach().clone())
    del state
    # Autocast would reuse the weights that it converted while gradients were off.
    torch.clear_autocast_cache()

    for output in outputs:
        output.requires_grad_()
    total = loss(outputs) if loss else torch.stack([output.sum() for output in outputs]).sum()
    total.backward()
    for window in reversed(windows):
        gradient = outputs.pop().grad
        with tape.rewind() as state:
            output, state = step(window, state)
            own = 0.0 if gradient is None else (output * gradient).sum()
            _backward(own + tape.later_loss(state))
    _backward(tape.later_loss(initial))
    return total.detach()


def _backward(loss: Tensor | float) -> None:
    if isinstance(loss, Tensor) and loss.requires_grad:
        loss.backward()
