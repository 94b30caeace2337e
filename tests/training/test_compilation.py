"""`trainer.compile`. Most tests trace the graphs and run them as they are, since generating code
takes many seconds for each."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters

from seqexp import Bucketed, Chunked, Dropout, Packed, Padded, Stateful
from seqexp.batching.collate import collate
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.config.job_name import job_name
from seqexp.data.cache import prepare
from seqexp.models.lstm import LSTM
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.compilation import Compiled
from seqexp.training.compilation.shapes import choose_shapes, choose_sizes
from seqexp.training.device import Machine
from seqexp.training.run import run
from tests import harness

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_pictures")]

SGD = "optim=sgd", "optim.lr=0.1", "trainer.epochs=1", "model.num_layers=1"
COMPILED = "trainer.compile=true"


def use_backend(monkeypatch, backend):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, options, **more: compile(f, **more | backend))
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


@pytest.mark.parametrize("model", sorted(set(harness.options("model")) - {"rocket"}))
def test_so_does_every_backbone_that_packs_on_packed_steps(model, tmp_path, monkeypatch):
    use_backend(monkeypatch, {"backend": "aot_eager"})
    layers = ["model.num_layers=2"] if model == "hybrid" else []
    agrees(tmp_path, "tidigits", f"model={model}", "batching=packed", *SGD, *layers)


@pytest.mark.parametrize("case", harness.cases().values(), ids=harness.cases())
def test_so_does_every_encoder_and_head(case, tmp_path, monkeypatch):
    use_backend(monkeypatch, {"backend": "eager"})
    case = [word for word in case if not word.startswith("model")]
    agrees(tmp_path, *case, "model=qrnn", "batching=packed", "trainer.max_steps=3", *SGD)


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
    marks, experiment = [], harness.experiment("ptb", "batching=padded")
    data = prepare(experiment.reader)
    task, corpus = experiment.build_task(data.codec), data.splits["train"].head(2)
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", lambda: marks.append(1))
    plan = Padded(batch_size=2).plan(corpus.lengths)
    compiled = Compiled(task, [plan], Machine())
    batch = collate(corpus, replace(plan[0], pad_to=compiled.shapes[0].width), "cpu")
    with compiled.model(batch):
        for _ in range(2):
            task(batch, None)
    assert (len(marks), counters["stats"]["unique_graphs"]) == (1, 2)  # The encoder has one too.


@pytest.mark.parametrize(
    "case",
    [
        ("tidigits", "batching=stateful", "batching.window=8"),
        ("ptb", "model=tcn", "model.dilations=[1]", "batching=packed"),
    ],
    ids=["padded", "packed"],
)
def test_generated_code_learns_as_eager_code_does_and_resumes_exactly(case, tmp_path):
    counters.clear()
    case = *case, *SGD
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


@pytest.mark.parametrize(("processes", "parts"), [(1, 1), (2, 3)])
def test_a_few_sizes_hold_the_parts_of_packed_steps_with_little_filler(processes, parts):
    lengths = np.random.default_rng(0).lognormal(3, 0.6, 20_000).astype(int) + 1
    plan = Packed(tokens_per_step=6000).plan(lengths)
    sizes = choose_sizes([plan], processes, parts)
    shares = [rows.share(rank, processes) for rows in plan for rank in range(processes)]
    tokens = [part.lengths.sum() for rows in shares for part in rows.split(parts)]
    assert len(sizes) <= 4
    assert sum(min(size for size in sizes if size >= n) for n in tokens) < 1.2 * sum(tokens)


@pytest.fixture
def calls(monkeypatch):
    """Each call of a graph, as the names of the parameters that it reads."""
    found = []

    def counting(graph, _):
        names = " ".join(node.name for node in graph.graph.nodes if node.op == "placeholder")
        return lambda *inputs: found.append(names) or graph(*inputs)

    use_backend(monkeypatch, {"backend": counting})
    return found


def default_run(dataset, folder, *more):
    # A narrow model and a small vocabulary leave the steps' rows and tokens as they are.
    small = ["model.hidden_size=8", *["dataset.max_vocabulary=200"] * (dataset == "ptb")]
    settings = [f"dataset={dataset}", COMPILED, "trainer.epochs=1", "trainer.device=cpu"]
    return run(assemble(compose([*settings, *small, *more])), folder)


@pytest.mark.parametrize("strategy", ["bucketed", "stateful"])
@pytest.mark.parametrize("dataset", ["tidigits", "ptb"])
def test_each_step_of_a_default_run_takes_a_graph_for_each_part(dataset, strategy, calls, tmp_path):
    steps = default_run(dataset, tmp_path, f"batching={strategy}")["steps"] + 1  # One is a trial.
    assert counters["stats"]["unique_graphs"] <= 3 * 8
    assert sum("layers" in names for names in calls) == steps
    assert 2.9 * steps < len(calls) <= 3 * steps


def test_packed_steps_of_any_lengths_share_their_graphs(calls, tmp_path):
    default_run("ptb", tmp_path / "few", "model=hybrid", "batching=packed", "trainer.max_steps=2")
    graphs, each_step = counters["stats"]["unique_graphs"], len(calls) / 3
    counters.clear()
    calls.clear()
    default_run("ptb", tmp_path / "many", "model=hybrid", "batching=packed", "trainer.max_steps=29")
    assert counters["stats"]["unique_graphs"] <= 2 * graphs  # These steps have two sizes.
    assert len(calls) / 30 == each_step
    assert all(any(part in names for names in calls) for part in ("embedding", "forward", "output"))


def test_without_a_compiler_the_run_says_so_and_goes_on(tmp_path, caplog):
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        result = run(harness.experiment("ptb", COMPILED), tmp_path / "asked")
    assert "trainer.compile is ignored, since PyTorch finds no C++ compiler" in caplog.text
    eager = run(harness.experiment("ptb", "batching=bucketed"), tmp_path)
    assert result["weights_sha256"] == eager["weights_sha256"]


def test_a_sweep_can_compare_compiled_with_eager():
    assert job_name(harness.config("ptb")) != job_name(harness.config("ptb", COMPILED))
