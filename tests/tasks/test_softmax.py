import weakref
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqexp.data.kinds import NextSymbol
from seqexp.tasks.heads import next_symbol
from seqexp.tasks.heads.next_symbol import NextSymbolHead, softmax_loss


@pytest.mark.parametrize("size", [1, 1000])
def test_losses_and_gradients_equal_pytorchs_even_for_huge_logits(size):
    head, targets = torch.nn.Linear(4, 9).double(), torch.randint(9, (6,))
    y = (size * torch.randn(6, 4, dtype=torch.float64)).requires_grad_()

    def with_gradients(losses):
        return losses, torch.autograd.grad(losses, [y, *head.parameters()], torch.arange(6.0))

    expected = torch.nn.functional.cross_entropy(head(y), targets, reduction="none")
    torch.testing.assert_close(
        with_gradients(softmax_loss(head, y, targets)), with_gradients(expected)
    )


def test_blocks_of_rows_change_no_loss_or_gradient(monkeypatch):
    head, targets = torch.nn.Linear(4, 9).double(), torch.randint(9, (7,))
    y = torch.randn(7, 4, dtype=torch.float64, requires_grad=True)

    def with_gradients():
        losses = softmax_loss(head, y, targets)
        return losses, torch.autograd.grad(losses, [y, *head.parameters()], torch.arange(7.0))

    at_once = with_gradients()
    monkeypatch.setitem(next_symbol._LOGITS, "cpu", 27)
    torch.testing.assert_close(with_gradients(), at_once)


class PeakMemory(TorchDispatchMode):
    """The most bytes that tensors made under it held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **(keywords or {}))
        self.live.update(t.untyped_storage() for t in tree_leaves(result) if torch.is_tensor(t))
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return result


@pytest.mark.parametrize("training", [True, False])
def test_a_large_vocabulary_never_needs_all_logits_at_once(training):
    """Tensors on `meta` have sizes, and cost neither memory nor time."""
    rows, size = 2048, 250_000
    with torch.device("meta"):
        head = NextSymbolHead(NextSymbol(size, list, str), 8)
        y, targets = torch.empty(rows, 8, requires_grad=True), torch.empty(rows, dtype=torch.long)
    batch = SimpleNamespace(real=lambda _: targets)
    with PeakMemory() as memory, torch.set_grad_enabled(training):
        head.loss(y, batch).sum().backward() if training else head.score(y, batch)
    assert 100e6 < memory.peak < 4 * rows * size / 3


def test_on_a_cpu_no_block_of_logits_is_kept_for_the_backward_pass(monkeypatch):
    monkeypatch.setitem(next_symbol._LOGITS, "cpu", 10 * 5000)
    head, y = torch.nn.Linear(2, 5000), torch.randn(100, 2)
    with PeakMemory() as memory:
        softmax_loss(head, y, torch.randint(5000, (100,))).sum().backward()
    assert memory.peak < 4 * 100 * 5000 / 3


def test_blocks_of_rows_change_no_score(monkeypatch):
    head, targets = NextSymbolHead(NextSymbol(9, list, str), 4), torch.randint(9, (7,))
    arguments = torch.randn(7, 4), SimpleNamespace(real=lambda _: targets)
    at_once = head.score(*arguments)
    monkeypatch.setitem(next_symbol._LOGITS, "cpu", 27)
    torch.testing.assert_close(head.score(*arguments), at_once)
