import pytest
import torch

from seqexp.models.kernels import scan as module
from seqexp.models.kernels import scan_plain
from seqexp.models.kernels.scan import scan
from seqexp.models.packing import Packing
from seqexp.models.qrnn import QRNN
from tests.models.kernel_tools import CUDA, Operations, interpret, needs_triton

SHAPES = [(3, 17, 130), (1, 1, 1), (1, 256, 3)]
LENGTHS = [[0, 17, 1, 0, 0, 4, 2, 0], [16], [0, 0]]


def compare_with_a_float64_loop(shape, device="cpu"):
    random = torch.Generator().manual_seed(0)
    gate, value, weights = torch.rand(3, *shape, generator=random, dtype=torch.float64)
    exact = [t.clone().requires_grad_() for t in (gate, value - 0.5, weights[:, 0] - 0.5)]
    cell, cells = exact[2], []
    for t in range(shape[1]):
        cell = (1 - exact[0][:, t]) * cell + exact[0][:, t] * exact[1][:, t]
        cells.append(cell)
    expected = torch.stack(cells, dim=1)

    inputs = [t.detach().to(device, torch.float32).requires_grad_() for t in exact]
    actual = scan(*inputs).cpu().double()
    pairs = zip(
        [actual, *torch.autograd.grad(actual, inputs, weights)],
        [expected, *torch.autograd.grad(expected, exact, weights)],
        strict=True,
    )
    for got, wanted in pairs:
        torch.testing.assert_close(got.cpu().double(), wanted, atol=1e-5, rtol=1e-5)


def compare_packed_with_each_alone(lengths, device="cpu", size=130):
    """The third sequence holds NaN, which must stay there."""
    packing, options = Packing.of(lengths, device), {"dtype": torch.float64, "device": device}
    gate, value, weights = torch.rand(3, sum(lengths), size, **options)
    gate[packing.sequences == 2] = torch.nan
    inputs = [t.requires_grad_() for t in (gate, value, torch.rand(len(lengths), size, **options))]
    cells = [value[:0] + gate[:0] + inputs[2][:0]]
    for cell, gates, values in zip(
        inputs[2], gate.split(lengths), value.split(lengths), strict=True
    ):
        for gate_t, value_t in zip(gates, values, strict=True):
            cell = cell + gate_t * (value_t - cell)
            cells.append(cell[None])
    actual, expected = (
        (y, *torch.autograd.grad(y, inputs, weights))
        for y in (scan(*inputs, packing.offsets), torch.cat(cells))
    )
    torch.testing.assert_close(actual, expected, equal_nan=True)


def inputs_on(device):
    """None is contiguous."""
    shapes = [(2, 3, 5), (2, 3, 5), (3, 2)]
    return [torch.rand(shape, device=device).mT.requires_grad_() for shape in shapes]


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_kernel(shape, device):
    compare_with_a_float64_loop(shape, device)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_plain_version(shape, device, monkeypatch):
    monkeypatch.setattr(module, "kernels_for", lambda *_: scan_plain)
    compare_with_a_float64_loop(shape, device)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("lengths", LENGTHS, ids=str)
def test_packed_sequences(lengths, plain, device, monkeypatch):
    if plain:
        monkeypatch.setattr(module, "kernels_for", lambda *_: scan_plain)
    compare_packed_with_each_alone(lengths, device)


@pytest.mark.slow
@needs_triton
def test_the_triton_kernel_in_its_interpreter():
    program = """
from tests.models.kernels.test_scan import *
from seqexp.models.kernels import choice
assert choice.agrees("The scan", choice._comparison, torch.device("cpu"), "scan", torch.float32, 3)
# The interpreter scans entry by entry. Small tiles also make short rows cross their borders.
scan_triton._TOKENS, scan_triton._UNITS = 4, 4
for rows, tokens, size in SHAPES:
    compare_with_a_float64_loop((rows, tokens, min(size, 6)))
for lengths in LENGTHS:
    compare_packed_with_each_alone(lengths, size=6)
"""
    interpret("scan", program)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("packed", [False, True])
def test_the_operators_are_registered_rightly(packed, device):
    inputs, offsets = inputs_on(device), None
    if packed:
        inputs[:2] = (tensor[0].detach().requires_grad_() for tensor in inputs[:2])
        offsets = Packing.of([4, 1], device).offsets
    torch.library.opcheck(torch.ops.seqexp.scan.default, (*inputs, offsets))
    tensors = [tensor.detach() for tensor in (*inputs, scan(*inputs, offsets), inputs[0])]
    torch.library.opcheck(torch.ops.seqexp.scan_backward.default, (*tensors, offsets))


@pytest.mark.parametrize("device", [CUDA])
def test_it_is_one_operation_each_way(device):
    inputs = inputs_on(device)
    with Operations() as seen:
        torch.autograd.grad(scan(*inputs), inputs, inputs[0])
    assert seen.names == ["seqexp::scan", "seqexp::scan_backward"]


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_autocast_leaves_it_in_float32(device):
    halves = [tensor.bfloat16() for tensor in inputs_on(device)]
    with torch.autocast(device, torch.bfloat16):
        cells = scan(*halves)
    torch.testing.assert_close(cells, scan(*(half.float() for half in halves)), atol=0, rtol=0)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_a_qrnn_compiles_to_one_graph_that_does_not_grow_with_time(device):
    sizes = []

    def backend(graph, inputs):
        sizes.append(len(graph.graph.nodes))
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    torch.compiler.reset()
    model = QRNN(3, 4, zoneout=0).to(device)
    compiled = torch.compile(model, fullgraph=True, dynamic=False, backend=backend)
    for width in (5, 9):
        x, lengths = torch.rand(2, width, 3, device=device), torch.full([2], width, device=device)
        outputs = [version(x, lengths)[0] for version in (compiled, model)]
        torch.testing.assert_close(*outputs)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.sum(), list(model.parameters())) for y in outputs)
        )
    assert sizes == 2 * sizes[:1] != []
