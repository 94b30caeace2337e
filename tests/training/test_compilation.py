"""`trainer.compile`. Most tests trace the graphs and run them as they are, since generating code
takes many seconds for each."""

from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters

from seqexp import Bucketed, Chunked, Dropout, Padded, Stateful
from seqexp.batching.plan import Rows
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.config.job_name import job_name
from seqexp.models.lstm import LSTM
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.compilation import Compiled, Shape, choose_shapes
from seqexp.training.run import run
from tests import harness

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_pictures")]

SGD = "optim=sgd", "optim.lr=0.1", "trainer.epochs=1", "model.num_layers=1"
COMPILED = "trainer.compile=true"


def use_backend(monkeypatch, backend):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, options, **more: compile(f, **more, **backend))
    counters.clear()


@pytest.fixture
def traced(monkeypatch):
    use_backend(monkeypatch, {"backend": "aot_eager", "fullgraph": True})


def agrees(folder, *case):
    eager = run(harness.experiment(*case), folder / "eager")
    compiled = run(harness.experiment(*case, COMPILED), folder / "compiled")
    assert counters["stats"]["unique_graphs"] > 0
    assert compiled["test"]["loss"] == pytest.approx(eager["test"]["loss"], rel=1e-4)
    weights = (Checkpoints(folder / name).load_last()["weights"] for name in ("eager", "compiled"))
    torch.testing.assert_close(*weights, atol=1e-5, rtol=1e-4)


@pytest.mark.usefixtures("traced")
@pytest.mark.parametrize("model", harness.options("model"))
def test_every_backbone_is_one_graph_and_learns_as_it_does_eagerly(model, tmp_path):
    carries = harness.experiment("tidigits", f"model={model}").carries_state
    strategy = "batching=chunked" if carries else "batching=padded"
    layers = ["model.num_layers=2"] if model == "hybrid" else []
    agrees(tmp_path, "tidigits", f"model={model}", strategy, *SGD, *layers)


@pytest.mark.usefixtures("traced")
@pytest.mark.parametrize(
    "case",
    [
        ("ptb", "batching=stateful", "trainer.accumulate=3"),
        ("ptb", "batching=stateful", "batching.start_window=1", "batching.start_size=0.5"),
        ("ptb", "batching=bucketed"),
        ("documents", "batching=stateful"),
        ("tidigits", "model=conformer", "model.causal=true", "batching=stateful"),
    ],
    ids=str,
)
def test_other_tasks_and_strategies(case, tmp_path):
    agrees(tmp_path, *case, *SGD)


class Own(LSTM):
    """It subsamples, has a loss of its own, divides by its lengths, and breaks the graph."""

    def __init__(self, input_size, hidden_size, num_layers, dropout):
        super().__init__(input_size, hidden_size, num_layers, dropout)
        self.last, self.drop = (
            torch.nn.GRU(hidden_size, hidden_size, batch_first=True),
            Dropout(0.3),
        )

    def forward(self, x, lengths, state=None):
        y, _, _ = super().forward(x / lengths[:, None, None].sqrt(), lengths)
        self.add_loss(y.square().mean(dim=-1), lengths)
        return self.drop(self.last(y[:, ::2])[0]), (lengths + 1) // 2, None


def test_a_users_backbone(tmp_path, monkeypatch):
    use_backend(monkeypatch, {"backend": "aot_eager"})
    case = "tidigits", f"model._target_={__name__}.Own", "batching=bucketed"
    agrees(tmp_path, *case, "batching.batch_size=7", *SGD)


def test_two_calls_of_the_backbone_in_one_pass_are_one_step_of_the_cuda_graphs(monkeypatch):
    """A new step would free what the first call has saved for the backward pass."""
    use_backend(monkeypatch, {"backend": "eager"})
    marks, backbone = [], LSTM(3, 4, num_layers=1)
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", lambda: marks.append(1))
    compiled = Compiled(backbone, [Shape(2, 5)], torch.device("cpu"))
    with compiled.running(Rows.whole(np.arange(2), np.array([5, 5]), pad_to=5)):
        for _ in range(2):
            backbone(torch.zeros(2, 5, 3), torch.tensor([5, 5]))
    assert (len(marks), counters["stats"]["unique_graphs"]) == (1, 1)


def test_generated_code_learns_as_eager_code_does_and_resumes_exactly(tmp_path):
    counters.clear()
    case = "tidigits", "batching=stateful", "batching.window=8", *SGD
    agrees(tmp_path, *case)
    run(harness.experiment(*case, COMPILED, "trainer.max_steps=3"), tmp_path)
    resumed = run(harness.experiment(*case, COMPILED), tmp_path)["weights_sha256"]
    assert (
        resumed == run(harness.experiment(*case, COMPILED), tmp_path / "compiled")["weights_sha256"]
    )


@pytest.mark.parametrize(
    "strategy",
    [Padded, Bucketed, partial(Chunked, window=50), partial(Stateful, window=50)],
    ids=["padded", "bucketed", "chunked", "stateful"],
)
@pytest.mark.parametrize("size", [{"batch_size": 30}, {"tokens_per_step": 3000}], ids=str)
def test_a_few_shapes_hold_every_step_with_little_padding(strategy, size):
    lengths = np.random.default_rng(0).lognormal(4.5, 0.6, 5000).astype(int) + 1
    plan = strategy(**size).plan(lengths)
    shapes = choose_shapes([plan])
    assert len(shapes) <= (4 if plan.windowed else 8)
    padded = [
        min(r * w for r, w in shapes if r >= rows and w >= width)
        for rows, width in zip(plan.rows, plan.widths, strict=True)
    ]
    assert sum(padded) < 1.7 * (plan.rows * plan.widths).sum()


@pytest.mark.parametrize("strategy", ["bucketed", "stateful"])
@pytest.mark.parametrize("dataset", ["tidigits", "ptb"])
def test_an_epoch_of_a_default_run_has_eight_graphs_at_most(
    dataset, strategy, tmp_path, monkeypatch
):
    calls = []

    def counting(graph, _):
        return lambda *inputs: calls.append(1) or graph(*inputs)

    use_backend(monkeypatch, {"backend": counting})
    # A narrow model and a small vocabulary leave the steps' rows and tokens as they are.
    small = ["model.hidden_size=4", *["dataset.max_vocabulary=200"] * (dataset == "ptb")]
    settings = [f"dataset={dataset}", f"batching={strategy}", COMPILED, "trainer.epochs=1", *small]
    result = run(assemble(compose([*settings, "trainer.device=cpu"])), tmp_path)
    assert 0 < counters["stats"]["unique_graphs"] <= 8
    assert len(calls) == result["steps"] + 1  # One is the trial step.


def test_without_a_compiler_the_run_says_so_and_goes_on(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("torch._inductor.config.cpp.cxx", ("no-such-compiler",))
    result = run(harness.experiment("ptb", COMPILED), tmp_path / "asked")
    assert "trainer.compile is ignored, since PyTorch finds no C++ compiler" in caplog.text
    eager = run(harness.experiment("ptb", "batching=bucketed"), tmp_path)
    assert result["weights_sha256"] == eager["weights_sha256"]


def test_a_sweep_can_compare_compiled_with_eager():
    assert job_name(harness.config("ptb")) != job_name(harness.config("ptb", COMPILED))
