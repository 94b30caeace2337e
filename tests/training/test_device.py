import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import seqexp
from seqexp.models.transformer import Transformer
from seqexp.runs import environment
from seqexp.training import switches
from seqexp.training.device import configured, find_device
from seqexp.training.distributed import World
from seqexp.training.options import TrainerOptions
from seqexp.training.run import run
from seqexp.training.switches import _tf32
from seqexp.utils import cublas
from tests import harness

NEWER = hasattr(torch.backends, "fp32_precision")
CALLERS = [
    "pass",
    "backends.cuda.matmul.allow_tf32 = True",
    "backends.cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
] + NEWER * [
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "backends.fp32_precision = 'bf16'",
    "backends.cudnn.fp32_precision = 'tf32'",
    "backends.cuda.matmul.fp32_precision = 'tf32'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.mkldnn.matmul.fp32_precision = 'bf16'",
    "torch.set_float32_matmul_precision('medium'); backends.cuda.matmul.fp32_precision = 'ieee'",
]
ON_CUDA = ["cuda.matmul", "cudnn.conv", "cudnn.rnn"]
ON_CPU = ["mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"]


def evaluated(expression):
    try:
        return eval(expression)
    except RuntimeError:
        return "raises"


def older_flags():
    names = ["backends.cuda.matmul.allow_tf32", "backends.cudnn.allow_tf32"]
    return [evaluated(f"torch.{name}") for name in (*names, "get_float32_matmul_precision()")]


def newer_flags(names):
    return [evaluated(f"torch.backends.{name}.fp32_precision") for name in names * NEWER]


def on_the_cpu(**options):
    return configured(TrainerOptions(epochs=1, device="cpu", **options), World())


def python(program, **variables):
    inherited = {k: v for k, v in harness.subprocess_environment().items() if k != cublas.VARIABLE}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=inherited | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def own_flags():
    """The test starts from PyTorch's defaults, and what it sets reaches no other."""
    with _tf32(allowed=False):
        torch.backends.cudnn.allow_tf32 = True
        if NEWER:
            torch.backends.cuda.matmul.fp32_precision = "none"
        yield


@pytest.mark.parametrize("deterministic", [True, False])
def test_the_switches_hold_for_the_run_and_then_go_back(deterministic):
    overrides = (f"trainer.deterministic={deterministic}", "trainer.threads=2")
    options = harness.experiment("ptb", *overrides).trainer
    torch.set_deterministic_debug_mode("warn")
    with configured(options, World()):
        assert torch.are_deterministic_algorithms_enabled() == deterministic
        assert not torch.is_deterministic_algorithms_warn_only_enabled()
        assert torch.get_num_threads() == 2
    after = torch.is_deterministic_algorithms_warn_only_enabled(), torch.get_num_threads()
    torch.set_deterministic_debug_mode("default")
    assert after == (True, 1)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("caller", CALLERS)
def test_tf32_follows_the_run_whatever_the_caller_set(own_flags, caller, fast):
    def everything():
        return older_flags(), newer_flags([*ON_CUDA, *ON_CPU, "cudnn", "mkldnn"])

    exec(caller, {"torch": torch, "backends": torch.backends})
    before = everything()
    with on_the_cpu(tf32=fast):
        assert older_flags() == [fast, fast, "high" if fast else "highest"]
        assert all((flag == "tf32") == fast for flag in newer_flags(ON_CUDA))
        assert set(newer_flags(ON_CPU)) <= {"none", "ieee"}
    assert everything() == before


@pytest.mark.parametrize("deterministic", [True, False])
def test_tf32_is_by_default_allowed_only_without_determinism(own_flags, deterministic):
    with on_the_cpu(deterministic=deterministic):
        assert older_flags()[:2] == [not deterministic] * 2


@pytest.mark.skipif(not NEWER, reason="This PyTorch has no fp32_precision")
def test_a_setting_that_was_inherited_still_is(own_flags):
    torch.backends.fp32_precision = "tf32"
    with on_the_cpu():
        assert torch.backends.cuda.matmul.fp32_precision == "ieee"
    torch.backends.fp32_precision = "ieee"
    assert set(newer_flags(["cuda.matmul", *ON_CPU])) == {"ieee"}


@pytest.mark.parametrize("tf32", [True, False])
def test_the_compiler_can_read_the_flags(own_flags, tf32):
    def product(x):
        return x @ x * (2 if torch.backends.cuda.matmul.allow_tf32 else 1)

    exec(CALLERS[-1], {"torch": torch, "backends": torch.backends})
    with on_the_cpu(tf32=tf32):
        compiled = torch.compile(product, backend="eager")
        assert compiled(torch.ones(1, 1)) == (2 if tf32 else 1)


def test_attention_keeps_off_cudnn():
    with on_the_cpu(deterministic=False):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_the_switches_are_recorded_and_leave_the_cpu_its_results(tmp_path):
    hashes = set()
    for name, deterministic, tf32 in [("error", True, True), ("off", False, False)]:
        settings = f"trainer.deterministic={deterministic}", f"trainer.tf32={tf32}"
        experiment = harness.experiment("ptb", *settings)
        hashes.add(run(experiment, tmp_path / name)["weights_sha256"])
        recorded = json.loads((tmp_path / name / "environment.json").read_text())["switches"]
        assert recorded["deterministic"] == name
        assert recorded["tf32_matmul"] == recorded["tf32_cudnn"] == tf32
    assert len(hashes) == 1


def test_only_a_version_that_both_starts_recorded_can_have_changed(tmp_path, monkeypatch, caplog):
    def train(steps):
        run(harness.experiment("ptb", f"trainer.max_steps={steps}"), tmp_path)
        return caplog.text

    train(1)
    stored = json.loads((tmp_path / "environment.json").read_text())
    del stored["switches"], stored["versions"]["pandas"]
    (tmp_path / "environment.json").write_text(json.dumps(stored))
    assert "Changed since" not in train(2)
    monkeypatch.setattr(environment, "_version", lambda package: "0")
    assert "last trained: versions" in train(3)


def test_importing_seqexp_chooses_the_workspace_unless_the_user_has():
    program = f"import os, seqexp; print(os.environ['{cublas.VARIABLE}'])"
    assert python(program) == ":4096:8"
    assert python(program, **{cublas.VARIABLE: ":16:8"}) == ":16:8"


@pytest.mark.parametrize(("version", "chosen"), [("2.9.1+cu128", ":4096:8"), ("2.11.0", None)])
def test_a_workspace_in_use_changes_only_where_pytorch_insists(monkeypatch, version, chosen):
    monkeypatch.setattr(cublas.os, "environ", {})
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(version))
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    cublas.choose_workspace()
    assert cublas.os.environ.get(cublas.VARIABLE) == chosen


def test_a_process_that_used_cuda_too_early_goes_on_with_a_warning(monkeypatch, caplog):
    def refuse(*_):
        if torch.get_deterministic_debug_mode() == 2:
            raise RuntimeError(f"You must set {cublas.VARIABLE} before running your application.")

    monkeypatch.setattr(torch, "mm", refuse)
    monkeypatch.setattr(switches, "_refuses_products", switches._refuses_products.__wrapped__)
    with on_the_cpu():
        torch.mm()
        assert torch.are_deterministic_algorithms_enabled()
    assert "Import seqexp before using CUDA" in caplog.text


def test_apples_gpu_is_refused_by_name():
    with pytest.raises(seqexp.SeqexpError, match=r"Apple's GPU.*trainer\.device=cpu"):
        find_device("mps")


@pytest.fixture(scope="module")
def half_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("half")
    for dataset in ("ptb", "tidigits"):
        case = ["model=transformer", "trainer.precision=bf16", "trainer.max_steps=1"]
        run(harness.experiment(dataset, *case), folder / dataset)
    return folder


def streamed(model):
    stream = model.stream()
    stream.feed(np.zeros((9, 5)))
    assert not torch.are_deterministic_algorithms_enabled()
    return stream.end()


USES = {
    "sample": ("ptb", lambda model: model.sample("the", max_length=3)),
    "stream": ("tidigits", streamed),
}


@pytest.fixture
def settings_seen(monkeypatch):
    """The settings under which the backbone runs."""
    seen, forward = set(), Transformer.forward

    def watched(*arguments):
        deterministic = torch.are_deterministic_algorithms_enabled()
        seen.add((deterministic, torch.is_autocast_enabled("cpu"), torch.get_num_threads()))
        return forward(*arguments)

    monkeypatch.setattr(Transformer, "forward", watched)
    return seen


@pytest.mark.parametrize(("dataset", "use"), USES.values(), ids=USES)
def test_a_loaded_model_runs_under_its_settings(half_runs, settings_seen, dataset, use):
    use(seqexp.load(half_runs / dataset, "trainer.device=cpu", "trainer.threads=2"))
    assert settings_seen == {(True, True, 2)}
    assert (torch.is_autocast_enabled("cpu"), torch.get_num_threads()) == (False, 1)


def test_the_command_samples_under_the_settings(half_runs, settings_seen, cli):
    settings = ["trainer.device=cpu", "trainer.threads=2"]
    assert cli("predict", half_runs / "ptb", *settings, "--max-length", 3).code == 0
    assert settings_seen == {(True, True, 2)}


@pytest.mark.parametrize(("dataset", "use"), USES.values(), ids=USES)
def test_a_loaded_model_gives_advice_on_memory(half_runs, monkeypatch, dataset, use):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Transformer, "forward", exhausted)
    with pytest.raises(seqexp.SeqexpError, match="ran out of memory"):
        use(seqexp.load(half_runs / dataset))
