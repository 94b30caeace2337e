"""CTC's loss alone, forwards and backwards, against PyTorch's. Both get the trainer's allocator."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from benchmarks.timing import Row, Setup, against_first
from seqexp.tasks.heads.ctc_loss import BLANK, negative_log_likelihood
from seqexp.training.memory import keeping_memory

# The frames, labels and symbols of a row, and the calls in a round.
SIZES = {"characters": (500, 180, 30, 2), "digit strings": (150, 4, 12, 100)}


def measure(setup: Setup) -> Iterator[Row]:
    with keeping_memory():
        for name, size in SIZES.items():
            yield from _compare(setup, name, *size)


def _compare(
    setup: Setup, name: str, frames: int, count: int, symbols: int, calls: int
) -> Iterator[Row]:
    rows, calls = (2, 1) if setup.short else (32, calls)
    y = torch.randn(rows, frames, symbols, device=setup.device).log_softmax(-1).requires_grad_()
    labels = torch.randint(1, symbols, (rows, count), device=setup.device)
    # PyTorch reads the lengths on the host, and seqexp on the device.
    on_host = [torch.full((rows,), n) for n in (frames, count)]
    lengths, counts = (tensor.to(setup.device) for tensor in on_host)

    def milliseconds(losses: Callable[[], Tensor]) -> Callable[[int], float]:
        def work() -> None:
            torch.autograd.grad(losses().sum(), y)

        work()
        return lambda _: 1000 * sum(setup.seconds(work) for _ in range(calls)) / calls

    contenders = {
        f"PyTorch, {name}: {rows} x {frames} frames, {count} labels": milliseconds(
            lambda: nn.functional.ctc_loss(y.transpose(0, 1), labels, *on_host, BLANK, "none")
        ),
        f"seqexp, {name}": milliseconds(
            lambda: negative_log_likelihood(y, lengths, labels, counts)
        ),
    }
    yield from against_first(setup.in_turn(contenders), "ms", rate=False)
