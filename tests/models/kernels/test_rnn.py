"""The ragged kernel and the vendor's packed call, against PyTorch's layers on each sequence."""

import copy
import ctypes
import math
import threading

import pytest
import torch
from llvmlite import binding, ir
from torch import nn
from torch.utils.checkpoint import checkpoint

from seqexp.models.kernels import rnn, rnn_cells, rnn_numba, rnn_vendor, simd, threads
from seqexp.models.kernels.simd import Registers
from seqexp.models.packing import Packing

LENGTHS = [3, 0, 9, 1, 9, 4, 0, 2, 6, 5]
each_kind = pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])


class Case:
    def __init__(self, kind, size=5, lengths=LENGTHS, directions=2):
        torch.manual_seed(0)
        self.layer = kind(3, size, bidirectional=directions == 2)
        self.packing, self.directions = Packing.of(lengths), directions
        self.x = torch.randn(sum(lengths), 3, requires_grad=True)
        shape, parts = (len(lengths), directions * size), 2 if kind is nn.LSTM else 1
        self.state = [torch.randn(shape, requires_grad=True) for _ in range(parts)]
        self.weights = list(self.layer.parameters())
        self.inputs = [self.x, *self.state, *self.weights]

    def ragged(self):
        return rnn.run_ragged(self.x, self.packing, self.state, self.weights)

    def vendor(self):
        calls = [rnn_vendor.call_with(weights) for weights in self.layer.all_weights]
        sizes = self.layer.hidden_size, len(self.state)
        return rnn_vendor.run_packed(calls, self.x, self.packing, self.state, *sizes)

    def plain(self):
        """In float64, one sequence at a time."""
        weights = {name: weight.double() for name, weight in self.layer.named_parameters()}
        layer, rows = copy.deepcopy(self.layer).double(), []
        for index, x in enumerate(self.x.double().split(self.packing.lengths.tolist())):
            state = [part[index].double().view(self.directions, -1) for part in self.state]
            y = x.new_zeros(0, state[0].numel())
            if len(x):
                before = tuple(state) if state[1:] else state[0]
                y, after = torch.func.functional_call(layer, weights, (x, before))
                state = after if state[1:] else [after]
            rows.append([y, *(part.view(1, -1) for part in state)])
        return [torch.cat(parts).float() for parts in zip(*rows, strict=True)]

    def gradients(self, outputs, **options):
        total = sum(part.sin().sum() for part in outputs)
        return torch.autograd.grad(total, self.inputs, materialize_grads=True, **options)

    def results(self, run):
        outputs = run()
        return [*outputs, *self.gradients(outputs)]

    def check(self, run):
        assert_close(self.results(run), self.results(self.plain))


def assert_close(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        scale = max(1, float(b.detach().abs().max())) if b.numel() else 1
        torch.testing.assert_close(a, b, rtol=0, atol=1e-5 * scale)


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@each_kind
@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("size", [1, 5, 8, 32, 37, 150])
def test_the_ragged_kernel_equals_pytorchs_layer(kind, size, directions):
    case = Case(kind, size, directions=directions)
    case.check(case.ragged)


@each_kind
@pytest.mark.parametrize("lengths", [[1], [0], [0, 0], [300], [1, 2, 0] * 70], ids=len)
@pytest.mark.parametrize("path", ["ragged", "vendor"])
def test_any_number_of_sequences_of_any_length(kind, lengths, path):
    case = Case(kind, lengths=lengths)
    case.check(getattr(case, path))


@each_kind
@pytest.mark.parametrize("path", ["ragged", "vendor"])
def test_no_sequences_give_nothing(kind, path):
    outputs = getattr(Case(kind, lengths=[]), path)()
    assert {part.shape for part in outputs} == {(0, 10)}


@each_kind
@pytest.mark.parametrize("longest", [65_535, 4])
def test_the_vendors_packed_call_equals_pytorchs_layer_also_in_pieces(kind, longest, monkeypatch):
    monkeypatch.setattr(rnn_vendor, "LONGEST", longest)
    name, steps = kind.__name__.lower(), []
    case, call = Case(kind), getattr(torch, name)

    def counting(data, *rest):
        """A piece whose steps are all of one size takes the padded call."""
        steps.append(len(data if data.ndim == 3 else rest[0]))
        return call(data, *rest)

    monkeypatch.setattr(torch, name, counting)
    case.check(case.vendor)
    assert steps == 2 * ([4, 4, 1] if longest == 4 else [9])


TARGETS = {
    "avx512": ("x86_64-unknown-linux-gnu", "+avx,+fma,+avx512f", Registers(16, 6), "zmm"),
    "avx2": ("x86_64-unknown-linux-gnu", "+avx,+avx2,+fma,-avx512f", Registers(8, 3), "ymm"),
    "sse2": ("x86_64-unknown-linux-gnu", "", Registers(4, 2), "mulps"),
    "neon": ("aarch64-unknown-linux-gnu", "+neon", Registers(4, 5), "fmla"),
}


@pytest.mark.slow
@each_kind
@pytest.mark.parametrize("target", TARGETS)
def test_other_processors_vectors_give_the_same(kind, target, monkeypatch):
    """LLVM makes a vector of any width out of the host's."""
    monkeypatch.setattr(rnn_numba, "REGISTERS", TARGETS[target][2])
    for size in (3, 83):
        case = Case(kind, size)
        case.check(case.ragged)


@pytest.mark.parametrize("target", TARGETS)
def test_it_compiles_for_other_processors(target):
    triple, features, registers, instruction = TARGETS[target]
    assert simd.registers_of(triple, features) == registers
    module, job = ir.Module(), simd.INT64.as_pointer()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [job, *[simd.INT64] * 4]), "all")
    builder = ir.IRBuilder(function.append_basic_block())
    rnn_numba._write_product(builder, registers, *function.args[:4])
    for cell in rnn_cells.CELLS.values():
        rnn_numba._write_cell(builder, cell, registers.lanes, *function.args)
    builder.ret_void()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip("this llvmlite was built without that target")
    module.triple = triple
    assert instruction in machine.emit_assembly(binding.parse_assembly(str(module)))


def test_the_activations_are_exact_to_rounding_over_all_of_float32():
    """With these weights the cell is sigmoid(x[0]) * tanh(x[1])."""
    grid = torch.cat([torch.logspace(-15, 38, 2000), torch.linspace(0, 20, 2000)])
    grid, far = torch.cat([grid, -grid]), torch.full((8000,), 100.0)
    x = torch.cat([torch.stack([grid, far], dim=1), torch.stack([far, grid], dim=1)])
    projection = torch.tensor([[1.0, 0], [0, 0], [0, 1], [0, 0]])
    weights = [projection, torch.zeros(4, 1), torch.zeros(4), torch.zeros(4)]
    cells = rnn.run_ragged(x, Packing.of([1] * len(x)), None, weights)[2]
    expected = torch.cat([grid.double().sigmoid(), grid.double().tanh()])
    torch.testing.assert_close(cells.flatten().double(), expected, rtol=5e-7, atol=1e-17)


@each_kind
@pytest.mark.parametrize("size", [5, 32])
def test_nan_reaches_the_rest_of_its_sequence_and_no_other(kind, size):
    case = Case(kind, size, [3, 4, 2], directions=1)
    case.x.data[4, 0] = math.nan
    y, *after = case.ragged()
    assert y.isnan().all(dim=1).tolist() == [False] * 4 + [True] * 3 + [False] * 2
    assert y[:4].isfinite().all() and y[7:].isfinite().all()
    assert all(part.isnan().any(dim=1).tolist() == [False, True, False] for part in after)
    assert all(gradient.isnan().any() for gradient in case.gradients([y]))


@each_kind
@pytest.mark.parametrize("openmp", [True, False])
def test_the_recurrence_is_the_same_to_the_bit_on_any_number_of_threads(kind, openmp, monkeypatch):
    case, counts = Case(kind, 37), []
    alone = case.results(case.ragged)

    def watched(address, argument, count):
        counts.append(count)
        threads.run_on_threads(address, argument, count)

    monkeypatch.setattr(rnn_numba, "run_on_threads", watched)
    monkeypatch.setattr(rnn_numba, "THREAD_WORK", 1)
    if not openmp:
        monkeypatch.setattr(threads, "_openmp", lambda: None)
    for count in (2, 3, 7):
        # PyTorch's own matrix products stay on one thread.
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        assert_equal(case.results(case.ragged), alone)
    assert counts == [2, 2, 3, 3, 7, 7]


@pytest.mark.parametrize("openmp", [True, False])
def test_threads_run_at_the_same_time(openmp, monkeypatch):
    barrier, met = threading.Barrier(3, timeout=60), []
    function = threads._FUNCTION(lambda argument: met.append((barrier.wait(), argument)))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    if not openmp:
        monkeypatch.setattr(threads, "_openmp", lambda: None)
    threads.run_on_threads(ctypes.cast(function, ctypes.c_void_p).value, 8, 3)
    assert sorted(met) == [(0, 8), (1, 8), (2, 8)]


@each_kind
def test_a_second_backward_pass_repeats_the_first_even_if_outputs_change_in_place(kind):
    case = Case(kind)
    outputs = [part.mul_(1) for part in case.ragged()]
    assert_equal(case.gradients(outputs, retain_graph=True), case.gradients(outputs))


@each_kind
def test_an_activation_checkpoint_changes_nothing(kind):
    case = Case(kind)
    outputs = checkpoint(case.ragged, use_reentrant=False)
    assert_equal(case.gradients(outputs), case.gradients(case.ragged()))


@each_kind
def test_gradients_of_gradients(kind):
    case = Case(kind)
    case.state = case.state[:1] * len(case.state)
    ours, theirs = (
        case.gradients(case.gradients(run(), create_graph=True))
        for run in (case.ragged, case.plain)
    )
    assert_close(ours, theirs)


@each_kind
def test_a_batch_of_output_gradients(kind):
    case = Case(kind)
    y, batch = case.ragged()[0], torch.randn(2, sum(LENGTHS), 10)
    each = [torch.autograd.grad(y, case.x, one, retain_graph=True)[0] for one in batch]
    assert_close(torch.autograd.grad(y, case.x, batch, is_grads_batched=True)[0], each)


@each_kind
def test_frozen_weights_and_inputs_that_are_not_contiguous(kind):
    case = Case(kind)
    case.weights[1].requires_grad_(False)
    case.inputs = [tensor for tensor in case.inputs if tensor.requires_grad]
    expected = case.results(case.plain)
    case.x, *case.state = (tensor.t().contiguous().t() for tensor in (case.x, *case.state))
    case.weights = [w.t().contiguous().t() for w in case.weights]
    assert_close(case.results(case.ragged), expected)


@each_kind
@pytest.mark.parametrize("wrong", ["tokens", "rows", "parts", "length"])
def test_shapes_that_do_not_fit_are_refused(kind, wrong):
    case = Case(kind, lengths=[3, 2])
    if wrong == "parts":
        case.state *= 2
    else:
        case.packing = Packing.of({"tokens": [3, 3], "rows": [3, 1, 1], "length": [6, -1]}[wrong])
    with pytest.raises(ValueError, match="must have the shapes"):
        case.ragged()
