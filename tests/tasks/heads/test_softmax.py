import weakref
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqexp.data.kinds import NextSymbol
from seqexp.tasks.heads import softmax
from seqexp.tasks.heads.next_symbol import NextSymbolHead
from seqexp.tasks.heads.softmax import softmax_loss


@pytest.mark.parametrize("logits", [36, 1000], ids=["in blocks", "at once"])
@pytest.mark.parametrize("size", [1, 1000])
def test_losses_and_gradients_equal_pytorchs_even_for_huge_logits(size, logits, monkeypatch):
    monkeypatch.setattr(softmax, "_CPU_LOGITS", logits)
    head, targets = torch.nn.Linear(4, 9).double(), torch.randint(9, (6,))
    y = (size * torch.randn(6, 4, dtype=torch.float64)).requires_grad_()

    def with_gradients(losses):
        return losses, torch.autograd.grad(losses, [y, *head.parameters()], torch.arange(6.0))

    expected = torch.nn.functional.cross_entropy(head(y), targets, reduction="none")
    torch.testing.assert_close(
        with_gradients(softmax_loss(head, y, targets)), with_gradients(expected)
    )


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
@pytest.mark.parametrize(("device", "rows"), [("cpu", 40), ("meta", 16_384)])
def test_a_large_vocabulary_never_needs_all_logits_at_once(training, device, rows, monkeypatch):
    """`meta` takes a GPU's path, and its tensors have sizes but cost neither memory nor time."""
    size = 250_000
    monkeypatch.setattr(softmax, "_CPU_LOGITS", 4 * size)
    with torch.device(device):
        head = NextSymbolHead(NextSymbol(size, list, str), 1, None, tied=False)
        y, targets = torch.ones(rows, 1, requires_grad=True), torch.ones(rows, dtype=torch.long)
    batch = SimpleNamespace(real=lambda _: targets)
    with PeakMemory() as memory, torch.set_grad_enabled(training):
        head.loss(y, batch).sum().backward() if training else head.score(y, batch)
    assert 16 * size < memory.peak < 4 * rows * size / 3


def test_blocks_of_rows_under_autocast(monkeypatch):
    head, y, targets = torch.nn.Linear(4, 9), torch.randn(7, 4).bfloat16(), torch.randint(9, (7,))
    expected = softmax_loss(head, y.float(), targets)
    monkeypatch.setattr(softmax, "_CPU_LOGITS", 27)
    with torch.autocast("cpu"):
        losses = softmax_loss(head, y.requires_grad_(), targets)
    losses.sum().backward()
    torch.testing.assert_close(losses, expected)


def test_blocks_of_rows_change_no_score(monkeypatch):
    head, targets = (
        NextSymbolHead(NextSymbol(9, list, str), 4, None, tied=False),
        torch.randint(9, (7,)),
    )
    arguments = torch.randn(7, 4), SimpleNamespace(real=lambda _: targets)
    at_once = head.score(*arguments)
    monkeypatch.setattr(softmax, "_CPU_LOGITS", 27)
    torch.testing.assert_close(head.score(*arguments), at_once)
