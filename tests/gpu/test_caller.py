"""What the program that calls seqexp keeps: its generators and its current device."""

from functools import partial

import pytest
import torch

import seqexp
from seqexp.models.lstm import LSTM
from seqexp.models.stack import ResidualBlock
from tests import harness
from tests.gpu.card import LAST, train

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("without_pictures")]

two_cards = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="This needs two devices")


class Noisy(LSTM):
    """A user's layer, which draws from PyTorch's generator for its device."""

    def forward(self, x, lengths, state=None):
        return super().forward(torch.dropout(x, 0.5, self.training), lengths, state)


NOISY = "model=lstm", f"model._target_={__name__}.Noisy", "batching=padded"


def generators():
    gpus = map(torch.cuda.get_rng_state, range(torch.cuda.device_count()))
    return [state.tolist() for state in (torch.get_rng_state(), *gpus)]


@pytest.mark.parametrize("device", ["cpu", "cuda", LAST])
@pytest.mark.parametrize("case", [("ptb", *NOISY), ("arrays", "trainer.baselines=true")], ids=str)
def test_fit_and_load_leave_every_generator_as_it_was(tmp_path, case, device):
    arguments = harness.arguments(*case, f"trainer.device={device}", "trainer.max_steps=2")
    torch.manual_seed(123)
    before = generators()
    seqexp.fit(*arguments, run_dir=tmp_path)
    assert generators() == before
    seqexp.load(tmp_path, f"trainer.device={device}", trust=True)
    assert generators() == before


def test_a_users_noise_follows_the_runs_seed_and_not_the_callers(tmp_path):
    def until(steps, name, callers_seed):
        torch.manual_seed(callers_seed)
        return train(tmp_path / name, "ptb", *NOISY, f"trainer.max_steps={steps}", device=LAST)

    whole = until(4, "whole", 1)
    until(2, "resumed", 2)
    assert until(4, "resumed", 3)["weights_sha256"] == whole["weights_sha256"]


@two_cards
def test_fit_and_predict_leave_the_current_device(tmp_path):
    with torch.cuda.device(1):
        arguments = harness.arguments("ptb", "trainer.device=cuda:0", "trainer.max_steps=1")
        model = seqexp.fit(*arguments, run_dir=tmp_path)
        assert torch.cuda.current_device() == 1
        model.predict(["the cat"])
        assert torch.cuda.current_device() == 1


@two_cards
def test_a_model_that_was_moved_runs_with_its_device_as_the_current_one(tmp_path):
    train(tmp_path, "ptb", "trainer.max_steps=1")
    model, current = seqexp.load(tmp_path), set()
    model.module.to("cuda:1").head.output.register_forward_hook(
        lambda *_: current.add(torch.cuda.current_device())
    )
    model.predict(["the cat"])
    assert (current, torch.cuda.current_device()) == ({1}, 0)


@pytest.mark.parametrize("device", ["cuda:0", LAST])
def test_windows_draw_the_same_noise_in_both_passes(device):
    def step(weight, x, state):
        state = torch.dropout(weight * (x + state), 0.5, True).tanh()
        return state.sum(), state

    def at_once(step, windows, state):
        total = 0
        for window in windows:
            loss, state = step(window, state)
            total = total + loss
        total.backward()

    def gradient(backward):
        torch.manual_seed(0)
        weight, x = torch.ones(16, device=device, requires_grad=True), torch.randn(5, 16).to(device)
        backward(partial(step, weight), x, torch.zeros(16, device=device))
        return weight.grad

    torch.testing.assert_close(gradient(seqexp.backward_in_windows), gradient(at_once))


class Dropping(ResidualBlock):
    """A user's block with cuDNN's dropout, which records each of its outputs."""

    def __init__(self):
        super().__init__()
        self.lstm, self.outputs = torch.nn.LSTM(8, 8, 2, dropout=0.5), []

    def forward(self, x):
        y, _ = self.lstm(x)
        self.outputs.append(y.detach())
        return y.sin()


@pytest.mark.parametrize("recomputed", ["windows", "blocks"])
def test_cudnn_drops_the_same_units_in_both_passes(recomputed):
    block, x = Dropping().to(LAST), torch.randn(3, 4, 2, 8).to(LAST)
    if recomputed == "windows":
        seqexp.backward_in_windows(lambda window, _: (block(window).sum(), None), x, None)
    else:
        block.checkpointed = True
        block(block(block(x[0]))).sum().backward()
    torch.testing.assert_close(block.outputs[:3], block.outputs[3:][::-1])
