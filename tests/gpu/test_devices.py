"""What the other tests rely on a device to do. On a card, this checks the emulator's rules."""

import pytest
import torch

from tests.gpu.card import LAST, each, without_waiting

pytestmark = pytest.mark.gpu

WAITS = {
    "a number": lambda x: x.sum().item(),
    "a download": lambda x: x.cpu(),
    "a blocking upload": lambda x: torch.ones(3).to(x.device),
    "a mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
}


@each("wait", WAITS)
def test_a_wait_is_caught(wait):
    x = torch.ones(3, device="cuda")
    with without_waiting():
        x + torch.ones(3).pin_memory().to("cuda", non_blocking=True)
        with pytest.raises(RuntimeError, match="synchronizing"):
            wait(x)


def test_devices_do_not_mix():
    x = torch.ones(3, device="cuda:0")
    assert (x + torch.tensor(1.0)).tolist() == [2, 2, 2]
    for other in {"cpu", LAST} - {"cuda:0"}:
        with pytest.raises(RuntimeError, match="same device"):
            x + torch.ones(3, device=other)
    with pytest.raises(TypeError):
        x.numpy()


def test_a_device_draws_from_its_own_generator():
    torch.manual_seed(0)
    host, state = torch.get_rng_state(), torch.cuda.get_rng_state(LAST)
    first, second = (torch.rand(9, device=LAST) for _ in range(2))
    torch.cuda.set_rng_state(state, LAST)
    assert torch.rand(9, device=LAST).tolist() == first.tolist() != second.tolist()
    assert torch.get_rng_state().equal(host)


def test_memory_is_counted_while_it_is_held():
    x = torch.ones(1024, device=LAST)
    before = torch.cuda.memory_allocated(LAST)
    torch.cuda.reset_peak_memory_stats(LAST)
    y = (x + 1).exp()[1:]
    assert torch.cuda.memory_allocated(LAST) - before == 4096
    del y
    assert torch.cuda.memory_allocated(LAST) == before
    assert torch.cuda.max_memory_allocated(LAST) - before == 8192
