import pytest
import torch

from benchmarks.operations import count_layer
from seqexp.models.backbone import map_state
from seqexp.models.transformer import Transformer


@pytest.mark.parametrize("context", [1, 5, 150])
@pytest.mark.parametrize("window", [3, 140])
def test_windows_equal_the_whole_in_a_state_of_fixed_size(context, window):
    model = Transformer(3, hidden_size=8, heads=2, context=context)
    x, state, pieces, shapes = torch.randn(2, 300, 3), None, [], set()
    with torch.no_grad():
        for piece in x.split(window, dim=1):
            y, _, state = model(piece, torch.full((2,), piece.shape[1]), state)
            pieces.append(y)
            shapes.add(str(map_state(lambda tensor: tensor.shape, state)))
    torch.testing.assert_close(torch.cat(pieces, dim=1), model(x, torch.full((2,), 300))[0])
    assert len(shapes) == 1


def test_a_token_sees_exactly_its_context_and_the_order_within_it():
    model, lengths = Transformer(3, hidden_size=8, num_layers=1, context=4), torch.tensor([10])
    x = torch.randn(1, 10, 3, requires_grad=True)
    last = model(x, lengths)[0][0, -1]
    (gradient,) = torch.autograd.grad(last[0], x)
    assert gradient[0].abs().sum(dim=-1).nonzero().flatten().tolist() == [6, 7, 8, 9]
    swapped = x[:, [0, 1, 2, 3, 4, 5, 7, 6, 8, 9]]
    assert not torch.allclose(model(swapped, lengths)[0][0, -1], last, atol=1e-4)


@pytest.mark.parametrize("packed", [False, True], ids=["padded", "packed"])
def test_a_layer_takes_150_operations_at_most_at_any_length(packed):
    usual, long = (count_layer(Transformer, 4, tokens, packed) for tokens in (4096, 65536))
    assert usual == long <= 150
