import pytest
import torch

from seqexp.tasks.heads.next_symbol import softmax_loss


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
