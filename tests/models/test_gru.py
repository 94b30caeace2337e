import pytest
import torch

from seqexp.models.gru import GRU


@pytest.mark.parametrize("tokens", [1, 9])
def test_outputs_and_gradients_equal_pytorchs(tokens):
    model = GRU(3, hidden_size=5, num_layers=1).double()
    x = torch.randn(4, tokens, 3, dtype=torch.float64, requires_grad=True)
    hidden = torch.randn(4, 5, dtype=torch.float64, requires_grad=True)

    def with_gradients(y):
        return y, torch.autograd.grad(y.sin().sum(), [x, hidden, *model.parameters()])

    ours = with_gradients(model(x, torch.full((4,), tokens), [hidden])[0])
    torch.testing.assert_close(ours, with_gradients(model.layers[0](x, hidden[None])[0]))
