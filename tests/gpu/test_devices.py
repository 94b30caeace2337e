"""What the other tests rely on a device to do. On a card, this checks the emulator's rules."""

from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.gpu.card import LAST, each, needs_emulator, without_waiting

pytestmark = pytest.mark.gpu

WAITS = {
    "a number": lambda x: x.sum().item(),
    "a download": lambda x: x.cpu(),
    "a blocking upload": lambda x: torch.ones(3).to(x.device),
    "a mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
    "repeats of unknown total": lambda x: x.repeat_interleave(x.long()),
    "a fill with the device's number": lambda x: x.masked_fill(x > 0, x[0]),
    "the host's number at indices": lambda x: x.__setitem__(x.long(), 1.0),
    "values under a mask": lambda x: x.__setitem__(x > 0, x + 1),
    "eigh": lambda x: torch.linalg.eigh(x.diag()),
    "svdvals": lambda x: torch.linalg.svdvals(x.diag()),
    "a stream": lambda x: torch.cuda.current_stream().synchronize(),
}
UNREPORTED_WAITS = {
    "synchronize": lambda x: torch.cuda.synchronize(),
    "unique rows": lambda x: x.diag().unique(dim=0),
}
NO_WAITS = {
    "repeats of known total": lambda x: x.repeat_interleave(x.long(), output_size=3),
    "a fill with the host's number": lambda x: x.masked_fill(x > 0, torch.tensor(2.0)),
    "the host's number under a mask": lambda x: x.__setitem__(x > 0, 1.0),
    "values at indices": lambda x: x.__setitem__(x.long(), x + 1),
    "a non-blocking download": lambda x: x.to("cpu", non_blocking=True),
}


@each("wait", WAITS)
def test_a_wait_is_caught(wait):
    x = torch.ones(3, device="cuda")
    with without_waiting():
        x + torch.ones(3).pin_memory().to("cuda", non_blocking=True)
        with pytest.raises(RuntimeError, match="synchronizing"):
            wait(x)


@needs_emulator
@each("wait", UNREPORTED_WAITS)
def test_so_is_a_wait_that_a_card_does_not_report(wait):
    test_a_wait_is_caught(wait)


@each("operation", NO_WAITS)
def test_what_does_not_wait_passes(operation):
    x = torch.ones(3, device="cuda")
    with without_waiting():
        operation(x)
        with pytest.raises(RuntimeError, match="synchronizing"):
            x.cpu()


ARRIVALS = {
    "synchronize": lambda x: torch.cuda.synchronize(x.device),
    "a stream": lambda x: torch.cuda.current_stream(x.device).synchronize(),
    "a number": lambda x: x.sum().item(),
}


@each("wait", ARRIVALS)
def test_a_download_has_the_values_from_when_it_was_asked_for(wait):
    x = torch.arange(3.0, device=LAST)
    downloaded = x.to("cpu", non_blocking=True)
    x += 1
    wait(x)
    assert downloaded.tolist() == [0, 1, 2]


@needs_emulator
def test_a_download_has_not_arrived_before_a_wait_for_its_device():
    downloaded = torch.ones(3, device="cuda:1").to("cpu", non_blocking=True)
    torch.cuda.synchronize("cuda:0")
    assert downloaded.isnan().all()


def test_a_download_needs_no_wait_into_unpinned_memory_or_before_an_upload():
    x = torch.ones(3, device=LAST)
    assert torch.zeros(3).copy_(x, non_blocking=True).tolist() == [1, 1, 1]
    assert x.to("cpu", non_blocking=True).to(LAST, non_blocking=True).tolist() == [1, 1, 1]


USES = {
    "a tensor": lambda index: torch.ones(3, device=f"cuda:{index}"),
    "an upload": lambda index: torch.ones(3).to(f"cuda:{index}"),
    "random numbers": lambda index: torch.rand(3, device=f"cuda:{index}"),
    "set_device": lambda index: torch.cuda.set_device(index),
    "a block": lambda index: torch.cuda.device(index).__enter__(),
    "mem_get_info": lambda index: torch.cuda.mem_get_info(index),
}


@each("use", USES)
def test_a_device_beyond_the_last_is_refused(use):
    current = torch.cuda.current_device()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        use(torch.cuda.device_count())
    assert torch.cuda.current_device() == current


def test_a_device_beyond_the_last_has_no_generator():
    with pytest.raises((IndexError, RuntimeError), match=r"out of range|invalid device ordinal"):
        torch.cuda.get_rng_state(torch.cuda.device_count())


def test_devices_do_not_mix():
    x = torch.ones(3, device="cuda:0")
    assert (x + torch.tensor(1.0)).tolist() == [2, 2, 2]
    for other in {"cpu", LAST} - {"cuda:0"}:
        with pytest.raises(RuntimeError, match="same device"):
            x + torch.ones(3, device=other)
    with pytest.raises(RuntimeError, match="same device"):
        torch.tensor(1.0).add_(x[0])
    with pytest.raises(TypeError):
        x.numpy()


@pytest.mark.parametrize(
    "shapes", [[(3,), (3,)], [(3, 3), (3,)], [(3, 3), (3, 3)], [(2, 3, 3), (2, 3, 3)]], ids=str
)
def test_integers_have_no_matrix_product(shapes):
    left, right = (torch.ones(shape, device="cuda") for shape in shapes)
    assert (left @ right == 3).all()
    with pytest.raises(RuntimeError, match="not implemented for"):
        left.long() @ right.long()


@pytest.fixture
def deterministic():
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    yield
    torch.set_deterministic_debug_mode(before)


NONDETERMINISTIC = {
    "bincount with weights": lambda x: x.long().bincount(x.detach()),
    "median with indices": lambda x: x.median(dim=0),
    "a scattered product": lambda x: x.scatter_reduce(0, x.long(), x, "prod"),
    "adaptive max pooling": lambda x: nn.AdaptiveMaxPool1d(2)(x[None]).sum().backward(),
}


@each("operation", NONDETERMINISTIC)
def test_deterministic_mode_refuses(deterministic, operation):
    with pytest.raises(RuntimeError, match="does not have a deterministic implementation"):
        operation(torch.ones(3, device="cuda", requires_grad=True))


def test_deterministic_mode_allows_their_other_forms(deterministic):
    x = torch.ones(3, device="cuda")
    assert x.long().bincount().tolist() == [0, 3]
    assert x.median() == 1
    assert x.scatter_reduce(0, x.long(), x, "sum").tolist() == [1, 4, 1]


def penalise_gradient(module, x):
    (gradient,) = torch.autograd.grad(module(x)[0].sum(), x, create_graph=True)
    gradient.square().sum().backward()


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_cudnn_has_one_backward_pass_and_only_in_training_mode(kind):
    layer, x = kind(3, 4).cuda(), torch.ones(5, 2, 3, device="cuda", requires_grad=True)
    layer(x)[0].sum().backward()
    with pytest.raises(RuntimeError, match="Double backwards"):
        penalise_gradient(layer, x)
    y, _ = layer.eval()(x)
    with pytest.raises(RuntimeError, match="training mode"):
        y.sum().backward()
    with torch.backends.cudnn.flags(enabled=False):
        penalise_gradient(layer, x)


@pytest.mark.parametrize("cudnn", [True, False])
def test_a_recurrences_dropout_follows_the_devices_seed(cudnn):
    layer, x = nn.LSTM(3, 16, 2, dropout=0.5).cuda(), torch.ones(5, 2, 3, device="cuda")
    host = torch.get_rng_state()

    def twice(seed):
        torch.cuda.manual_seed(seed)
        with torch.backends.cudnn.flags(enabled=cudnn):
            return [layer(x)[0].tolist() for _ in range(2)]

    first, second = twice(0)
    assert first != second
    assert twice(0) == [first, second] != twice(1)
    assert torch.get_rng_state().equal(host)


def test_cudnns_dropout_repeats_only_from_a_state_that_was_set():
    layer, x = nn.LSTM(3, 16, 2, dropout=0.5).cuda(), torch.ones(5, 2, 3, device="cuda")
    layer(x)
    state = torch.cuda.get_rng_state()
    outputs = []
    for _ in range(3):
        outputs.append(layer(x)[0].tolist())
        torch.cuda.set_rng_state(state)
    assert outputs[0] != outputs[1] == outputs[2]


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_a_cell_agrees_with_the_cpu_to_the_second_derivative(kind):
    cell, x = kind(3, 4).double().eval(), torch.randn(2, 3).double()
    on_device = deepcopy(cell).cuda()
    penalise_gradient(on_device, x.cuda().requires_grad_())
    penalise_gradient(cell, x.requires_grad_())
    torch.testing.assert_close(on_device.weight_ih.grad.cpu(), cell.weight_ih.grad)


def test_a_device_draws_from_its_own_generator():
    torch.manual_seed(0)
    host, state = torch.get_rng_state(), torch.cuda.get_rng_state(LAST)
    first, second = (torch.rand(9, device=LAST) for _ in range(2))
    torch.cuda.set_rng_state(state, LAST)
    assert torch.rand(9, device=LAST).tolist() == first.tolist() != second.tolist()
    assert torch.get_rng_state().equal(host)


def test_an_activation_checkpoint_draws_the_same_noise_again():
    x = torch.ones(64, device=LAST, requires_grad=True)
    y = checkpoint(lambda x: x * torch.rand_like(x), x, use_reentrant=False)
    y.sum().backward()
    assert x.grad.equal(y)


def test_memory_is_counted_while_it_is_held():
    x = torch.ones(1024, device=LAST)
    before = torch.cuda.memory_allocated(LAST)
    torch.cuda.reset_peak_memory_stats(LAST)
    y = (x + 1).exp()[1:]
    assert torch.cuda.memory_allocated(LAST) - before == 4096
    del y
    assert torch.cuda.memory_allocated(LAST) == before
    assert torch.cuda.max_memory_allocated(LAST) - before == 8192
