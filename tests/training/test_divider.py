"""`trainer.memory`: the limit holds, the result stays, and running out only divides further."""

import gc
import logging
import shutil
import weakref
from functools import partial

import numpy as np
import pytest
import torch

import seqexp
from seqexp.batching.plan import Rows
from seqexp.models.lstm import LSTM
from seqexp.runs.checkpoints import Checkpoints
from seqexp.tasks.baselines import convolutions
from seqexp.training import calibration, divider
from seqexp.training.device import Machine
from seqexp.training.divider import Divider
from seqexp.training.division import Division
from seqexp.training.evaluation import score
from seqexp.training.memory import peak_tensor_bytes
from seqexp.training.run import run
from seqexp.training.steps import make_step
from seqexp.training.trainer import Trainer
from tests import harness
from tests.checks import gallery, gradient_gallery
from tests.contracts.test_scale import SETTINGS, agree, built, outcome
from tests.training.steps.test_packed import stretched
from tests.training.steps.test_recomputed import with_a_shifting_loss, with_backbone

pytestmark = pytest.mark.usefixtures("without_pictures")

CPU = torch.device("cpu")
LENGTHS = [1000, 300, 280, *[70] * 6, 5]
LIMIT = 800_000


def test_parts_are_as_large_as_their_longest_row_allows():
    rows = Rows.whole(np.arange(8), np.array([3, 40, 8, 9, 2, 50, 8, 30]))
    division = Division(16, ((8, 4), (16, 2), (50, 2)))
    assert [part.lengths.tolist() for part in division.parts(rows)] == [
        [50, 40], [30], [9, 8], [8, 3, 2],
    ]  # fmt: skip
    assert division.parts(short := rows[rows.lengths <= 8]) == [short]


def test_tensors_are_counted_while_they_live_and_views_are_not():
    before = torch.zeros(1000)

    def work():
        first = before[:500].add_(1) * 2
        del first
        second = torch.from_numpy(np.zeros(300, np.float32))
        second.view(3, -1).exp()

    assert peak_tensor_bytes(work, CPU) == 2 * 4 * 300


@pytest.mark.parametrize(
    "case",
    [
        ("ptb", "batching=padded"),
        ("ptb", "batching=packed", "model=transformer", "model.context=16"),
        ("ptb", "batching=stateful", "batching.window=500"),
        ("arrays", "batching=padded", "model=qrnn"),
        ("tidigits", "batching=packed"),
    ],
    ids=" ".join,
)
def test_the_limit_holds_in_training_and_evaluation(case):
    experiment = harness.experiment(
        *case, "batching.batch_size=16", "model.num_layers=1", "model.hidden_size=16"
    )
    task, corpus = built(experiment)
    corpus = stretched(corpus, LENGTHS)
    plan, strategy = experiment.strategy.plan(corpus.lengths), experiment.strategy

    def training(machine):
        step = Divider(machine).step(partial(make_step, task.train(), corpus, plan, machine))
        return peak_tensor_bytes(lambda: [*map(step.backward, step.loader.parts(plan[0]))], CPU)

    def evaluation(machine):
        scores = []
        peak = peak_tensor_bytes(lambda: scores.append(score(task, corpus, strategy, machine)), CPU)
        return peak, scores[0]["loss"]

    assert LIMIT / 8 < training(Machine(memory=LIMIT)) < 0.65 * LIMIT < training(Machine())
    (less, divided), (more, whole) = evaluation(Machine(memory=LIMIT)), evaluation(Machine())
    assert less < LIMIT < more
    np.testing.assert_allclose(divided, whole, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def long_lines(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    random = np.random.default_rng(0)
    for split in ("train", "valid", "test"):
        lines = (" ".join(random.choice([*"abcdef"], size)) for size in [500, *range(10, 90, 10)])
        (folder / f"ptb.{split}.txt").write_text("\n".join(lines))
    training = "trainer.epochs=8", "trainer.validate_every=20", "trainer.baselines=false"
    return "ptb", f"dataset.root={folder}", "batching=padded", *training, *SETTINGS


def test_a_run_keeps_its_result_and_resumes_with_its_choice(long_lines, tmp_path, monkeypatch):
    def train(name, *settings):
        return run(harness.experiment(*long_lines, *settings), tmp_path / name)

    whole, divided = train("whole"), train("divided", "trainer.memory=500kB")
    assert divided["division"]["window"] < 500
    agree(outcome(tmp_path / "divided"), outcome(tmp_path / "whole"))
    assert train("ample", "trainer.memory=8GB")["weights_sha256"] == whole["weights_sha256"]

    train("resumed", "trainer.memory=500kB", "trainer.max_steps=4")
    shutil.copytree(tmp_path / "resumed", tmp_path / "moved")
    monkeypatch.setitem(calibration._USABLE, "cpu", 5)
    assert train("resumed", "trainer.memory=500kB")["weights_sha256"] == divided["weights_sha256"]

    files = {path: path.read_bytes() for path in (tmp_path / "moved").glob("*.[jy]*")}
    with pytest.raises(seqexp.SeqexpError, match="too little"):
        train("moved", "trainer.memory=20kB")
    assert files == {path: path.read_bytes() for path in files}
    assert train("moved")["division"]["limits"] == []


def test_a_loaded_model_keeps_to_it(long_lines, tmp_path):
    run(harness.experiment(*long_lines, "trainer.max_steps=1"), tmp_path)
    answers, peaks = [], []
    for model in seqexp.load(tmp_path), seqexp.load(tmp_path, "trainer.memory=1500kB"):
        work = partial(model.embed, ["a b c d " * 5000] * 2)
        peaks.append(peak_tensor_bytes(lambda work=work: answers.append(work()), CPU))
    np.testing.assert_allclose(*answers, rtol=1e-4, atol=1e-6)
    assert peaks[1] < peaks[0] / 2


@pytest.mark.parametrize("kind", [gallery.IgnoresTheState, gradient_gallery.DetachesWhatItReturns])
def test_a_faulty_state_is_never_relied_on(kind, long_lines, tmp_path):
    with pytest.raises(seqexp.SeqexpError, match=r"too little\. .* tokens, run whole, need about"):
        run(with_backbone(kind, *long_lines, "trainer.memory=150kB"), tmp_path)


def test_nor_is_one_that_was_not_tested(long_lines, tmp_path):
    case = *long_lines, "trainer.memory=150kB", "trainer.max_steps=1"
    assert run(with_backbone(gallery.Recurrent, *case), tmp_path / "tested")["division"]["window"]
    with pytest.raises(seqexp.SeqexpError, match="run whole"):
        run(with_backbone(gallery.Recurrent, *case, "trainer.check=false"), tmp_path / "untested")


@pytest.mark.parametrize(
    "make",
    [partial(with_backbone, gallery.IgnoresTheState), with_a_shifting_loss],
    ids=["a lost state", "a loss that reads the next token"],
)
def test_nor_are_windows_that_change_a_score(make):
    experiment = make("ptb")
    task, corpus = built(experiment)
    with pytest.raises(seqexp.SeqexpError, match="run whole"):
        score(task, stretched(corpus, [20_000]), experiment.strategy, Machine(memory=300_000))


def test_whole_rows_are_tried_where_windows_take_more():
    """Packed, a short row takes less than in padded windows."""
    experiment = harness.experiment("arrays", "batching=packed", "model=lstm")
    task, corpus = built(experiment)
    corpus = stretched(corpus, [130] * 4)
    make = partial(make_step, task, corpus, experiment.strategy.plan(corpus.lengths), Machine())
    trials = calibration._Trials(make, 10**9, 1)
    whole = trials.peak(1, 130, None)
    assert whole < trials.peak(1, 130, 64)
    assert calibration.calibrate(make, int(trials._held + whole / 0.59), None, 1).window is None


def test_a_refit_does_not_keep_the_first_stage_in_memory(tmp_path, monkeypatch):
    train, gradients, alive = Trainer.train, [], []

    def watching(self, interruption):
        alive.extend(gradient() is not None for gradient in gradients)
        gradients.append(weakref.ref(self.updater.gradient.untyped_storage()))
        return train(self, interruption)

    monkeypatch.setattr(Trainer, "train", watching)
    gc.disable()
    try:
        run(harness.experiment("ptb", "trainer.refit=true", "trainer.max_steps=1"), tmp_path)
    finally:
        gc.enable()
    assert alive == [False]


def test_a_size_needs_its_unit():
    with pytest.raises(seqexp.SeqexpError, match="memory=8 is a size in bytes"):
        harness.experiment("ptb", "trainer.memory=8")


@pytest.mark.parametrize("strategy", ["bucketed", "stateful"])
@pytest.mark.parametrize("dataset", ["ptb", "tidigits"])
def test_running_out_within_a_step_changes_no_result(
    dataset, strategy, tmp_path, monkeypatch, caplog
):
    """It happens in the ninth step's second part, when the first has changed its lanes."""
    case = dataset, f"batching={strategy}", "trainer.epochs=8", "trainer.accumulate=2", *SETTINGS
    case += "trainer.validate_every=20", "trainer.baselines=false"
    run(harness.experiment(*case), tmp_path / "whole")
    update, forward, countdown = Trainer._update, LSTM.forward, []

    def arming(self, step):
        countdown[:] = [True, False] if self.progress.steps == 8 else []
        return update(self, step)

    def failing(self, *arguments):
        if torch.is_grad_enabled() and countdown and countdown.pop():
            raise torch.OutOfMemoryError
        return forward(self, *arguments)

    monkeypatch.setattr(Trainer, "_update", arming)
    monkeypatch.setattr(LSTM, "forward", failing)
    monkeypatch.setattr(divider, "free_memory", lambda _: 200_000)
    with caplog.at_level(logging.INFO):
        run(harness.experiment(*case), tmp_path / "divided")
    assert "The memory ran out" in caplog.text
    agree(outcome(tmp_path / "divided"), outcome(tmp_path / "whole"))
    (stored,) = Checkpoints(tmp_path / "divided").load_last()["divisions"]
    assert Division(*stored["division"]).memory == 200_000


def test_plan_shows_the_division(long_lines, cli):
    shown = cli("plan", *harness.arguments(*long_lines, "trainer.memory=500kB")).out
    assert "batching=padded: To keep within 0.5 MB, a large step runs in up to" in shown


def test_memory_that_keeps_running_out_ends_in_a_refusal(tmp_path, monkeypatch):
    def failing(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Trainer, "_backward", failing)
    with pytest.raises(seqexp.SeqexpError, match="of memory is too little"):
        run(harness.experiment("ptb", "trainer.memory=200kB"), tmp_path)


def test_a_ramp_grows_within_the_limit(long_lines, tmp_path):
    ramp = *long_lines, "batching.start_size=0.25", "batching.ramp_epochs=2"
    run(harness.experiment(*ramp), tmp_path / "whole")
    run(harness.experiment(*ramp, "trainer.memory=500kB"), tmp_path / "divided")
    agree(outcome(tmp_path / "divided"), outcome(tmp_path / "whole"))


def test_a_baseline_that_would_not_fit_is_left_out_and_named(tmp_path, monkeypatch):
    monkeypatch.setattr(convolutions, "_BYTES_A_RESPONSE", 1000)
    monkeypatch.setenv("SEQEXP_CACHE", str(tmp_path / "cache"))  # A cached fit needs no memory.
    result = run(harness.experiment("arrays", "model=lstm", "trainer.memory=1MB"), tmp_path / "run")
    assert "needs more than trainer.memory" in " ".join(result["warnings"])
    assert "logistic regression" in result["baselines"][-1]["name"]
