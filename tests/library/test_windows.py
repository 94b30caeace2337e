"""`backward_in_windows` against one backward pass through all the windows."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

import seqexp
from seqexp.training.memory import peak_tensor_bytes


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 5, batch_first=True), nn.Linear(5, 4)
        self.start = nn.Parameter(torch.randn(2, 1, 2, 5))

    def outputs(self, x, state):
        y, state = self.lstm(nn.functional.dropout(x, 0.3), state)
        return self.head(y).float(), state

    def loss(self, x, state):
        y, state = self.outputs(x, state)
        return y.square().sum(), state


def ctc(outputs):
    log_probs = torch.cat(outputs, dim=1).log_softmax(-1).transpose(0, 1)
    return nn.functional.ctc_loss(log_probs, torch.tensor([[1, 2, 3], [3, 1, 1]]), [23] * 2, [3, 3])


def at_once(step, windows, state=None, loss=None):
    outputs = []
    for window in windows:
        output, state = step(window, state)
        outputs.append(output)
    total = (loss or sum)(outputs)
    total.backward()
    return total.detach()


def outcome(backward, whole):
    torch.manual_seed(0)
    net, x = Net(), torch.randn(2, 23, 3)
    step, loss = (net.outputs, ctc) if whole else (net.loss, None)
    total = backward(step, x.split(5, dim=1), tuple(net.start.tanh()), loss)
    return total, [weight.grad for weight in net.parameters()], torch.rand(3)


@pytest.mark.parametrize("whole", [False, True])
def test_the_loss_the_gradients_and_the_generator_are_those_of_one_pass(whole):
    torch.testing.assert_close(outcome(seqexp.backward_in_windows, whole), outcome(at_once, whole))


def test_weights_get_their_gradient_under_autocast():
    def gradient(backward):
        torch.manual_seed(0)
        layer = nn.Linear(4, 4)

        def step(x, state):
            state = layer(x + state).float().tanh()
            return state.sum(), state

        with torch.autocast("cpu"):
            backward(step, torch.randn(6, 4), torch.zeros(4))
        return layer.weight.grad

    expected = gradient(at_once)
    torch.testing.assert_close(gradient(seqexp.backward_in_windows), expected, atol=0.1, rtol=0.02)


def test_a_state_may_be_complex_hold_plain_values_and_have_a_loss_only_at_the_end():
    def gradient(backward):
        turn = torch.tensor([0.9 + 0.3j], requires_grad=True)

        def step(x, state):
            state = {"z": state["z"] * turn + x, "count": state["count"] + 1}
            return state["z"].abs().sum() if state["count"] == 5 else torch.zeros(()), state

        backward(step, torch.arange(5.0), {"z": torch.ones(1, dtype=torch.cfloat), "count": 0})
        return turn.grad

    torch.testing.assert_close(gradient(seqexp.backward_in_windows), gradient(at_once))


def test_a_state_inside_another_object_is_refused():
    def step(x, state):
        return x.sum(), (SimpleNamespace(cache=x), 1)

    with pytest.raises(seqexp.SeqexpError, match="The state holds a SimpleNamespace"):
        seqexp.backward_in_windows(step, torch.ones(2, 3))


@pytest.mark.parametrize("decay", [1.0, 0.9], ids=["kept", "rewritten"])
def test_a_growing_cache_is_held_once_if_it_is_only_added_to(decay):
    weight, windows = torch.ones(64, requires_grad=True), torch.randn(40, 1, 2, 8, 64)

    def step(x, cache):
        cache = torch.cat([cache * decay, x * weight], dim=2)
        return cache.sin().mean(), cache

    def backward(function):
        weight.grad = None
        function(step, windows, torch.zeros(1, 2, 0, 64))

    backward(at_once)
    expected = weight.grad
    peak = peak_tensor_bytes(lambda: backward(seqexp.backward_in_windows), torch.device("cpu"))
    torch.testing.assert_close(weight.grad, expected)
    assert (peak < 15 * windows.nbytes) == (decay == 1)
