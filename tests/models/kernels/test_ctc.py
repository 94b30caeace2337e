import pytest
import torch
from torch import inf

from seqexp.models.kernels import ctc as module
from seqexp.models.kernels import ctc_numba, ctc_plain
from seqexp.models.kernels.ctc import ctc
from seqexp.models.kernels.threads import THREAD_WORK
from tests.models.kernel_tools import CUDA, Operations, interpret, needs_triton

# Each has the size of the vocabulary, and the frames and labels of each row.
CASES = {
    "usual": (6, [(13, [1, 2, 3, 4, 5, 1, 2]), (7, [5, 4]), (1, [3])]),
    "repeats": (3, [(11, [1, 1, 2, 2, 2, 1]), (5, [2, 2, 2])]),
    "empty": (3, [(4, []), (5, [1, 2]), (1, [])]),
    "no labels at all": (3, [(4, []), (2, [])]),
    "infeasible": (3, [(2, [1, 1]), (2, [1, 2, 1]), (6, [2, 1])]),
    "no frames": (3, [(0, []), (0, [1]), (-2, []), (-2, [1]), (3, [2])]),
    "many symbols": (5000, [(6, [4999, 17, 4999]), (4, [2048])]),
}
# These fill several warps and several blocks, where a missing barrier would show.
LONG_CASES = {
    "many labels": (9, [(1500, [1 + n * n % 8 for n in range(600)]), (700, [3, 4] * 128)]),
    "many rows": (30, [(500 - b, [1 + (n * n + b) % 29 for n in range(180)]) for b in range(32)]),
}


def example(symbols, rows, device="cpu"):
    """Logits and the integer arguments, none contiguous. The labels' padding is not a symbol."""
    lengths, counts = torch.tensor([(n, len(ids)) for n, ids in rows], device=device).unbind(1)
    labels = [ids + [10**9] * (int(counts.max()) - len(ids)) for _, ids in rows]
    labels = torch.tensor(labels, dtype=torch.long, device=device).T.contiguous().T
    shape, random = (symbols, int(lengths.max()) + 1, len(rows)), torch.Generator().manual_seed(0)
    logits = torch.randn(shape, generator=random, dtype=torch.float64).permute(2, 1, 0)
    return logits.to(device).requires_grad_(), lengths, labels, counts


def compare_with_pytorch(case, device="cpu", dtype=torch.float64, tolerance=1e-9):
    logits, lengths, labels, counts = example(*case)
    weights = torch.linspace(-1, 2.5, len(logits), dtype=torch.float64)
    frames = lengths.clamp(min=0)
    arguments = (logits.log_softmax(-1).transpose(0, 1), labels, frames, counts, 0, "none")
    expected = torch.nn.functional.ctc_loss(*arguments)
    finite = torch.nn.functional.ctc_loss(*arguments, zero_infinity=True)
    (wanted,) = torch.autograd.grad(finite, logits, weights)

    padding = torch.arange(logits.shape[1]) >= lengths[:, None]
    y = logits.log_softmax(-1).masked_fill(padding[..., None], torch.nan).to(device, dtype)
    y = y.permute(2, 1, 0).contiguous().permute(2, 1, 0)
    integers = example(*case, device)[1:]
    actual = ctc(y, *integers)
    got, d_y = torch.autograd.grad(actual, [logits, y], weights.to(actual))
    torch.testing.assert_close(actual.cpu().double(), expected, atol=tolerance, rtol=tolerance)
    torch.testing.assert_close(got, wanted, atol=tolerance, rtol=tolerance)
    assert not d_y.cpu()[padding].any()
    assert ctc(y.detach(), *integers).equal(actual)


def check_extreme_values(device="cpu"):
    logits, *integers = example(4, 3 * [(6, [1, 2, 2])], device)
    y = logits.detach().log_softmax(-1)
    y[0, 1, 0] = y[0, 2, 1] = y[0, :, 3] = y[1, :, 2] = -inf
    y[2, 0, 1] = torch.nan
    losses = ctc(y.requires_grad_(), *integers)
    (d_y,) = torch.autograd.grad(losses.sum(), y)
    expected = torch.nn.functional.ctc_loss(
        y[:1].cpu().transpose(0, 1), integers[1][:1].cpu(), [6], [3], reduction="sum"
    )
    assert losses.tolist() == pytest.approx([expected.item(), inf, torch.nan], nan_ok=True)
    # PyTorch's gradient is NaN at -inf, so the reference is a number too small to matter.
    nearly = y.detach().clamp(min=-1e3).requires_grad_()
    torch.testing.assert_close(d_y[0], torch.autograd.grad(ctc(nearly, *integers)[0], nearly)[0][0])
    assert not d_y[1].any()
    assert d_y[2].isnan().any()


def check_a_batch_without_frames(device="cpu"):
    logits, *integers = example(3, [(0, []), (0, [1])], device)
    losses = ctc(logits[:, :0], *integers)
    assert losses.tolist() == [0, inf]
    assert not torch.autograd.grad(losses.sum(), logits)[0].any()


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("case", (CASES | LONG_CASES).values(), ids=CASES | LONG_CASES)
def test_values_and_gradients_are_pytorchs(case, device):
    compare_with_pytorch(case, device)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_float32_and_extreme_inputs(device):
    compare_with_pytorch(CASES["usual"], device, torch.float32, 1e-4)
    check_extreme_values(device)
    check_a_batch_without_frames(device)


def test_the_plain_definition(monkeypatch):
    monkeypatch.setattr(module, "kernels_for", lambda *_: ctc_plain)
    for case in CASES.values():
        compare_with_pytorch(case)
    compare_with_pytorch(CASES["usual"], dtype=torch.float32, tolerance=1e-4)
    check_extreme_values()
    check_a_batch_without_frames()


@pytest.mark.parametrize("case", (CASES | LONG_CASES).values(), ids=CASES | LONG_CASES)
def test_a_cpu_is_as_exact_in_float32_at_any_length(case):
    compare_with_pytorch(case, dtype=torch.float32, tolerance=1e-5)


def test_a_very_long_input():
    compare_with_pytorch((5, [(50_000, [1 + n * n % 4 for n in range(20)])]), tolerance=1e-6)


@pytest.mark.parametrize("confidence", [30, 1e3, 1e6])
@pytest.mark.parametrize("favourite", [None, 0, 1, 5])
def test_a_confident_and_wrong_model_underflows_nowhere(favourite, confidence):
    """The only paths that reach the end are far less likely than others on the way there."""
    logits, lengths, labels, counts = example(6, [(90, [1, 2, 2, 3, 4] * 8), (60, [4, 1])])
    bias = logits if favourite is None else logits.new_ones(1) * (torch.arange(6) == favourite)
    y = (logits + confidence * bias.detach()).log_softmax(-1)
    expected = torch.nn.functional.ctc_loss(y.transpose(0, 1), labels, lengths, counts, 0, "none")
    actual = ctc(y, lengths, labels, counts)
    torch.testing.assert_close(actual, expected, atol=0, rtol=1e-12)
    got, wanted = (
        torch.autograd.grad(losses.sum(), logits, retain_graph=True)
        for losses in (actual, expected)
    )
    torch.testing.assert_close(got, wanted, atol=1e-11 * confidence, rtol=0)


def test_a_confident_and_right_model_keeps_its_small_loss():
    y = (22 * torch.eye(3, dtype=torch.float64)[[0, 1, 1, 0, 2, 0]]).log_softmax(-1)[None]
    lengths, labels, counts = torch.tensor([6]), torch.tensor([[1, 2]]), torch.tensor([2])
    expected = torch.nn.functional.ctc_loss(y.transpose(0, 1), labels, lengths, counts, 0, "none")
    assert 0 < expected < 1e-8
    torch.testing.assert_close(ctc(y, lengths, labels, counts), expected, atol=0, rtol=1e-5)


def test_a_needed_symbol_that_is_masked_with_the_lowest_float_has_a_finite_loss():
    logits, *integers = example(4, [(6, [1, 2])])
    lowest = torch.finfo(torch.float32).min
    y = logits.float().log_softmax(-1).index_fill(2, torch.tensor(2), lowest)
    losses = ctc(y, *integers)
    assert losses.item() == pytest.approx(-lowest)
    assert torch.autograd.grad(losses.sum(), y)[0].isfinite().all()


@pytest.mark.parametrize("value", [torch.nan, inf])
@pytest.mark.parametrize("frame", [0, 3, 6])
def test_a_bad_frame_spoils_its_own_row_and_no_other(frame, value):
    logits, *integers = example(*CASES["usual"])
    y = logits.detach().log_softmax(-1)
    y[1, frame] = value
    losses = ctc(y.requires_grad_(), *integers)
    (d_y,) = torch.autograd.grad(losses.sum(), y)
    assert losses.isnan().tolist() == d_y.isnan().flatten(1).any(1).tolist() == [False, True, False]


def test_a_label_that_is_no_symbol_has_no_alignment():
    logits, *integers = example(3, [(4, [1, 10**9]), (4, [-(10**9)]), (4, [3])])
    losses = ctc(logits, *integers)
    assert losses.isinf().all()
    assert not torch.autograd.grad(losses.sum(), logits)[0].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_rows_bits_depend_on_neither_its_batch_nor_the_threads(dtype):
    def results(y, *integers):
        losses = ctc(y.requires_grad_(), *integers)
        return losses, torch.autograd.grad(losses.sum(), y)[0]

    rows = [(300 - 40 * b, [1 + (n * n + b) % 8 for n in range(70 - 13 * b)]) for b in range(5)]
    logits, lengths, labels, counts = example(9, rows)
    y, before = logits.detach().log_softmax(-1).to(dtype), torch.get_num_threads()
    assert y.shape[:2].numel() * 2 * labels.shape[1] * ctc_numba._STATE_WORK > 3 * THREAD_WORK
    torch.set_num_threads(3)
    try:
        losses, d_y = results(y.clone(), lengths, labels, counts)
    finally:
        torch.set_num_threads(before)
    for b, (frames, ids) in enumerate(rows):
        alone = results(y[None, b, :frames], lengths[[b]], torch.tensor([ids]), counts[[b]])
        assert alone[0].equal(losses[[b]])
        assert alone[1].equal(d_y[None, b, :frames])


def test_an_error_on_another_thread_is_raised(monkeypatch):
    def failing(rows, *arrays):
        if len(rows):
            raise MemoryError

    monkeypatch.setattr(ctc_numba, "_forward", failing)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    with pytest.raises(MemoryError):
        ctc(*example(*LONG_CASES["many rows"]))


@pytest.mark.slow
@needs_triton
def test_the_triton_kernels_in_their_interpreter():
    # Triton 3.2 compiles them, but its interpreter cannot mix a Python bool with a tensor.
    pytest.importorskip("triton", minversion="3.3")
    program = """
from tests.models.kernels.test_ctc import *
compare_with_pytorch(CASES["usual"], dtype=torch.float32, tolerance=1e-4)
check_extreme_values()
check_a_batch_without_frames()
# Small blocks make short rows cross their borders.
ctc_triton._STATES = ctc_triton._FRAMES = 4
for case in CASES.values():
    compare_with_pytorch(case)

logits, lengths, labels, counts = example(3, [(4, [1, 10**9]), (4, [-10**9])])
losses = ctc(logits, lengths, labels, counts)
assert losses.isinf().all() and not torch.autograd.grad(losses.sum(), logits)[0].any()
"""
    interpret("ctc", program)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_the_operators_are_registered_rightly(device):
    y, lengths, labels, counts = example(*CASES["empty"], device)
    inputs = (y, lengths, labels, counts, 2)
    torch.library.opcheck(torch.ops.seqexp.ctc.default, inputs)
    losses, paths = torch.ops.seqexp.ctc(y.detach(), *inputs[1:])
    tensors = (y.detach(), labels, counts, losses, paths, losses)
    torch.library.opcheck(torch.ops.seqexp.ctc_backward.default, tensors)


@pytest.mark.parametrize("device", [CUDA])
def test_it_is_one_operation_each_way(device):
    y, *integers = (tensor.to(device) for tensor in example(*CASES["usual"]))
    with Operations() as seen:
        torch.autograd.grad(ctc(y, *integers), y, y[:, 0, 0])
    assert seen.names == ["seqexp::ctc", "seqexp::ctc_backward"]


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_autocast_leaves_it_in_float32(device):
    logits, *integers = example(*CASES["usual"], device)
    y = logits.bfloat16()
    with torch.autocast(device, torch.bfloat16):
        losses = ctc(y, *integers)
    torch.testing.assert_close(losses, ctc(y.float(), *integers), atol=0, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("plain", [False, True])
def test_the_gradient_is_the_same_every_time(plain, monkeypatch):
    if plain:
        monkeypatch.setattr(module, "kernels_for", lambda *_: ctc_plain)
    logits, *integers = example(*LONG_CASES["many rows"], "cuda")
    y, before = logits.float().log_softmax(-1), torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("error")
    try:
        first, *others = (torch.autograd.grad(ctc(y, *integers).sum(), y)[0] for _ in range(5))
    finally:
        torch.set_deterministic_debug_mode(before)
    assert all(map(first.equal, others))
