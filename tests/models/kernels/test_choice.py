"""What holds for all kernels: they compile, they can be captured, and they have a fallback."""

import re
import shutil
import sys
from importlib import import_module
from pathlib import Path
from subprocess import CalledProcessError

import pytest
import torch

import seqexp
from seqexp.models.kernels import choice, ctc_plain, scan_plain
from seqexp.models.kernels.ctc import ctc
from seqexp.models.kernels.scan import scan
from tests.gpu.card import needs_card
from tests.models.kernel_tools import needs_triton, run_alone

FLOATS = ("fp32", "fp64")
# The dtypes that a kernel is used with, and its arguments' types. A string in capitals names a
# constant of its module. None marks a function that only kernels call.
SIGNATURES = {
    "scan_triton._forward": (FLOATS, ["*{}"] * 4 + ["*i32", "i32", "_TOKENS", "_UNITS"]),
    "scan_triton._backward": (FLOATS, ["*{}"] * 8 + ["*i32", "i32", "_TOKENS", "_UNITS"]),
    "scan_triton._compose": None,
    "scan_triton._scan": None,
    "ctc_triton._forward": (FLOATS, ["*{}", *["*i64"] * 3, "*{}", "*{}", *["i32"] * 7, "_STATES"]),
    "ctc_triton._backward": (
        FLOATS,
        ["*{}", "*i64", "*i64", *["*{}"] * 4, *["i32"] * 7, "_FRAMES"],
    ),
    "ctc_triton._log_sum": None,
}


def find_kernels():
    """Each Triton function in the package, with its module."""
    from triton.runtime import JITFunction, KernelInterface

    root, found = Path(seqexp.__file__).parent, {}
    for path in root.rglob("*.py"):
        if re.search(r"^\s*(import|from) triton\b", path.read_text("utf-8"), re.MULTILINE):
            module = import_module(".".join(path.relative_to(root.parent).with_suffix("").parts))
            for name, value in vars(module).items():
                if isinstance(value, KernelInterface):
                    # Autotuning and heuristics wrap the function.
                    while not isinstance(value, JITFunction):
                        value = value.fn
                    found[f"{path.stem}.{name}"] = value, module
    return found


def compile_for(capability, name, dtype):
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    kernel, module = find_kernels()[name]
    types = dict(zip(kernel.arg_names, SIGNATURES[name][1], strict=True))
    constants = {key: getattr(module, kind) for key, kind in types.items() if kind.isupper()}
    signature = {k: "constexpr" if k in constants else v.format(dtype) for k, v in types.items()}
    source = ASTSource(kernel, signature, constants)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32)).asm


@needs_triton
def test_every_kernel_has_a_signature():
    assert set(find_kernels()) == set(SIGNATURES)


@pytest.mark.slow
@needs_triton
@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name, entry in SIGNATURES.items() if entry for dtype in entry[0]],
)
def test_it_compiles_ahead_of_time_and_has_no_atomics(name, dtype, capability):
    code = compile_for(capability, name, dtype)
    assert code["cubin"]
    assert not re.search(r"\s(atom|red)\.", code["ptx"])


@needs_triton
@pytest.mark.parametrize("name", ["ctc_triton._forward", "ctc_triton._backward"])
def test_ctc_reads_what_the_step_before_wrote(name):
    """The interpreter has no threads, so only the compiled code shows this."""
    ptx = compile_for(90, name, "fp32")["ptx"]
    assert re.search(r"st\.global.*\s(bar|barrier)\.sync", ptx, re.DOTALL)
    assert not re.search(r"ld\.global\S*\.nc|cp\.async", ptx)


@pytest.mark.gpu
@needs_card("Triton")
def test_a_cuda_graph_replays_both_operators_on_new_values_and_lengths():
    def step():
        cells = scan(x.sigmoid(), x, x[:, 0])
        losses = ctc(cells.log_softmax(-1), lengths, labels, counts)
        return losses.detach(), *torch.autograd.grad(losses.sum(), x)

    assert choice.triton_works()
    x = torch.randn(2, 9, 4, device="cuda", requires_grad=True)
    lengths, counts = torch.tensor([[9, 7], [3, 2]], device="cuda")
    labels = torch.tensor([[1, 2, 2], [3, 1, 2]], device="cuda")
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        replayed = step()
    x.detach().normal_()
    lengths -= 2
    counts -= 1
    graph.replay()
    torch.testing.assert_close(replayed, step(), atol=0, rtol=0)


def test_the_operators_import_no_compiler_on_a_cpu():
    program = """
import sys
import torch
from seqexp.models.kernels.ctc import ctc
from seqexp.models.kernels.scan import scan
x, one = torch.rand(1, 2, 3, requires_grad=True), torch.tensor([1])
ctc(scan(x, x, x[:, 0]), one, one[None], one).sum().backward()
assert not {"torch._dynamo", "triton"} & set(sys.modules)
"""
    run_alone(program)


@pytest.fixture
def working(monkeypatch):
    """Stands in for a machine with Triton, a compiler and a GPU, which a test may then break."""
    monkeypatch.setattr(choice, "find_spec", lambda _: True)
    monkeypatch.setattr(choice, "_trial", lambda: None)
    monkeypatch.setattr(choice, "agrees", lambda *_: True)
    monkeypatch.setenv("CC", sys.executable)
    choice.triton_works.cache_clear()
    yield
    choice.triton_works.cache_clear()


def failing(error):
    def trial():
        raise error

    return trial


@needs_triton
def test_a_gpu_gets_the_triton_kernels_in_silence(working, caplog):
    for name in ("scan", "ctc"):
        assert choice.kernels_for(name, torch.device("cuda")).__name__.endswith(f"{name}_triton")
    assert not caplog.records


def test_a_kernel_that_fails_its_comparison_gives_way_alone(working, monkeypatch):
    monkeypatch.setattr(choice, "agrees", lambda name, *_: "scan" not in name)
    monkeypatch.setattr(choice, "_module", lambda _, kind: kind)
    kinds = [choice.kernels_for(name, torch.device("cuda")) for name in ("scan", "ctc")]
    assert kinds == ["plain", "triton"]


@pytest.mark.gpu
@needs_card("Triton")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_triton_kernels_pass_their_comparisons(dtype):
    """Otherwise the other tests would pass on the plain versions."""
    device = torch.device("cuda", 0)
    for name, settings in [("scan", [dtype, 130]), ("ctc", [dtype])]:
        assert choice.agrees(name, choice._comparison, device, name, *settings)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("package", "not installed.*slower.*install the triton package"),
        ("compiler", "no 'gcc' or 'clang'.*slower.*install gcc"),
        ("CC", "no 'absent-cc'.*slower.*set CC"),
        (CalledProcessError(1, ["gcc", "main.c"]), "gcc failed.*slower.*Python's headers"),
        (AssertionError("libcuda.so is missing"), "libcuda.so is missing.*slower.*driver"),
    ],
)
def test_without_triton_a_gpu_gets_the_plain_versions_and_one_warning(
    fault, message, working, monkeypatch, caplog
):
    if fault == "package":
        monkeypatch.setattr(choice, "find_spec", lambda _: None)
    elif fault == "compiler":
        monkeypatch.delenv("CC")
        monkeypatch.setattr(shutil, "which", lambda _: None)
    elif fault == "CC":
        monkeypatch.setenv("CC", "absent-cc")
    else:
        monkeypatch.setattr(choice, "_trial", failing(fault))
    assert choice.kernels_for("scan", torch.device("cuda")) is scan_plain
    assert choice.kernels_for("ctc", torch.device("cuda")) is ctc_plain
    (warning,) = caplog.messages
    assert re.search(message, warning)


def test_a_full_gpu_is_not_taken_for_a_broken_triton(working, monkeypatch):
    monkeypatch.setattr(choice, "_trial", failing(torch.OutOfMemoryError()))
    with pytest.raises(torch.OutOfMemoryError):
        choice.triton_works()
