"""Both likelihoods, through the codec and the task, against numerical integration."""

import json
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy.integrate import simpson
from scipy.stats import kstest, lognorm

import seqexp
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.codec import encode
from seqexp.data.corpus import Corpus
from seqexp.data.readers.events.codec import fit_events
from seqexp.data.readers.events.stand_in import Process, simulate
from seqexp.data.readers.events.timeline import Timeline
from seqexp.data.record import Record
from seqexp.metrics.definitions import summarise
from seqexp.models.lstm import LSTM
from seqexp.tasks.baselines.poisson import median_gap_and_last_mark, poisson_times
from seqexp.tasks.plots.events import rescaled_gaps
from seqexp.tasks.protocols import Sampling
from tests import harness

LogNormal, RMTPP = (partial(harness.task, name) for name in ("lognormal", "rmtpp"))
BACKBONE = partial(LSTM, hidden_size=8, num_layers=1)
TRAIN = [r.data for r in simulate(Process(end=20), {"train": 20})]
MARKED = [r.data for r in simulate(Process(end=20, marks=3), {"train": 20})]


def rmtpp(slope, codec, backbone):
    task = RMTPP(codec, backbone)
    task.head.slope.data.fill_(slope)
    return task


every_kind = pytest.mark.parametrize(
    "kind",
    [LogNormal, partial(rmtpp, -0.3), partial(rmtpp, 0.0), partial(rmtpp, 0.3)],
    ids=["lognormal", "falling", "constant", "rising"],
)


def build(kind, lines=TRAIN, resolution=None):
    torch.manual_seed(0)
    return kind(fit_events([Record("", line) for line in lines], "days", resolution), BACKBONE)


def corpus_of(task, lines):
    examples = (task.codec.encode(Record("", line), Counter()) for line in lines)
    return task.head.presented(Corpus.from_examples(examples))


def run(task, corpus):
    batch = collate(corpus, Rows.whole(np.arange(len(corpus)), corpus.lengths))
    return batch.real(task(batch, None)[0]), batch


@torch.no_grad()
def score(task, corpus):
    return {name: value.numpy() for name, value in task.objective.score(*run(task, corpus)).items()}


def next_probs(task, gaps, horizon):
    """After an event at 1: the likelihood of each gap, and that of no event within `horizon`."""
    lines = [Timeline(np.array([1, 1 + gap])) for gap in gaps]
    corpus = corpus_of(task, [*lines, Timeline(np.array([1.0]), end=1 + horizon)])
    probs = np.exp(-score(task, corpus)["loss"][corpus.offsets[:-1]])
    return probs[:-1], probs[-1]


@every_kind
def test_the_density_and_the_survival_term_add_up_to_one(kind):
    log_gaps = np.linspace(np.log(1e-9), np.log(2), 401)
    density, survival = next_probs(build(kind, resolution=1e-11), np.exp(log_gaps), 2)
    assert 0.05 < survival < 0.95
    assert simpson(density * np.exp(log_gaps), x=log_gaps) + survival == pytest.approx(1, abs=1e-6)


@every_kind
def test_on_a_coarse_clock_the_ticks_and_the_tie_add_up_to_one(kind):
    density, survival = next_probs(build(kind, resolution=0.5), np.arange(5) / 2, 2.25)
    assert density[0] * 0.25 + density[1:].sum() * 0.5 + survival == pytest.approx(1, abs=1e-9)


@pytest.mark.parametrize("width", [1e-9, 1e-4, 1e-3, 1.0])
def test_the_log_normal_agrees_with_scipy_into_both_tails(width):
    task = build(partial(LogNormal, components=1))
    parameters = torch.tensor([[0.0, 0.2, -2.0]], dtype=torch.float64)
    scale = (np.log1p(np.exp(-2)) + 0.01) * task.codec.log_deviation
    exact = lognorm(scale, scale=np.exp(task.codec.log_mean + 0.2 * task.codec.log_deviation))
    for low in (0.01, 0.5, 30.0):
        grid = np.linspace(0, width * low, 4001)
        mass = task.head.log_mass(parameters, torch.tensor([low]).double(), torch.tensor(grid[-1:]))
        assert mass.item() == pytest.approx(np.log(simpson(exact.pdf(low + grid), x=grid)), 1e-6)


@pytest.mark.parametrize("kind", [LogNormal, RMTPP])
@pytest.mark.parametrize("tick", [None, 0.25])
@pytest.mark.parametrize("c", [1e-3, 86400.0])
def test_scaling_time_by_c_moves_the_time_loss_by_log_c(kind, tick, c):
    def trained(c):
        times = [line.times // tick * tick if tick else line.times for line in MARKED]
        lines = [replace(m, times=t * c, end=m.end * c) for m, t in zip(MARKED, times, strict=True)]
        task = build(kind, lines)
        corpus, optimiser = corpus_of(task, lines), torch.optim.SGD(task.parameters(), 0.1)
        for _ in range(3):
            optimiser.zero_grad()
            task.objective.loss(*run(task, corpus)).mean().backward()
            optimiser.step()
        outputs = task.objective.outputs(corpus, score(task, corpus)) | {
            "targets": task.objective.targets(corpus)
        }
        return summarise(task.objective.metrics, outputs)

    plain, scaled = trained(1), trained(c)
    assert plain["targets"] == sum(len(line.times) for line in MARKED)
    assert scaled["time_loss"] - plain["time_loss"] == pytest.approx(np.log(c), abs=1e-6)
    assert scaled["mark_loss"] == pytest.approx(plain["mark_loss"], abs=1e-6)
    assert plain["loss"] == pytest.approx(plain["time_loss"] + plain["mark_loss"])


def test_training_on_ties_cannot_pass_the_bound():
    lines = [Timeline(np.array([0.0] * 30 + [1.0]))]
    task = build(LogNormal, lines)
    corpus, optimiser = corpus_of(task, lines), torch.optim.Adam(task.parameters(), 0.2)
    for _ in range(40):
        optimiser.zero_grad()
        task.objective.loss(*run(task, corpus)).sum().backward()
        optimiser.step()
    assert np.log(0.5) - 1e-9 <= score(task, corpus)["loss"].min() < np.log(0.5) + 0.1


@pytest.mark.parametrize("kind", [LogNormal, RMTPP])
def test_ties_and_vast_gaps_have_finite_gradients(kind):
    task = build(kind)
    corpus = corpus_of(task, [Timeline(np.array([0, 0, 1e-12, 1e9]), start=0, end=1e12)])
    task.objective.loss(*run(task, corpus)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in task.parameters())


@every_kind
def test_a_lone_event_without_a_window_costs_nothing(kind):
    task = build(kind, MARKED)
    corpus = corpus_of(task, [Timeline(np.array([3.0]), ["1"])])
    assert task.objective.targets(corpus) == 0
    assert score(task, corpus)["loss"] == pytest.approx(0, abs=1e-12)


def test_the_baseline_is_a_poisson_process_with_markov_marks():
    lines = [Timeline(np.array([1.0, 2, 4, 5]), list("abab"), 0, 8)]
    task = build(LogNormal, lines, resolution=1e-9)
    corpus = corpus_of(task, lines)
    _, outputs = task.objective.baseline(corpus, corpus)
    assert outputs["time_loss"] == pytest.approx(0.5 * 8 - 4 * np.log(0.5))
    once, twice = (1 + 3 / 7) / 2, (2 + 3 / 7) / 3
    assert outputs["mark_loss"] == pytest.approx(-2 * np.log(once * twice))
    assert (outputs["correct"], outputs["labelled"]) == (4, 4)


def test_rescaling_passes_a_true_model_with_short_windows_and_a_coarse_clock(tmp_path):
    process = Process(base_rate=1, branching=0, end=3)
    lines = [record.data for record in simulate(process, {"train": 1000})]
    task = build(LogNormal, lines, resolution=0.1)
    corpus = corpus_of(task, [replace(line, times=line.times.round(1)) for line in lines])

    def fit(mean_gap):
        scores = poisson_times(replace(task.codec, mean_gap=mean_gap), corpus)
        return kstest(rescaled_gaps(corpus, scores), "expon").pvalue

    assert fit(1.0) > 0.01 > fit(1.2)
    task.objective.draw(corpus, score(task, corpus), tmp_path / "pictures")
    assert (tmp_path / "pictures" / "rescaling.png").read_bytes().startswith(b"\x89PNG")


def predictions(task, lines):
    corpus = corpus_of(task, lines)
    return json.loads(json.dumps(list(task.objective.predict(corpus, lambda: score(task, corpus)))))


@pytest.mark.parametrize("waited", [0.0, 1.5])
def test_predicted_waits_are_quantiles_given_the_time_waited(waited):
    task = build(LogNormal)
    (forecast,) = predictions(task, [Timeline(np.array([1.0]), end=1 + waited)])
    assert forecast["after"] == 1 + waited
    so_far = next_probs(task, [], waited)[1]
    left = [next_probs(task, [], waited + w)[1] / so_far for w in forecast["wait"].values()]
    assert left == pytest.approx([0.9, 0.5, 0.1], abs=1e-6)


def test_a_forecast_of_dates_and_marks_where_the_event_may_never_come():
    task = build(partial(rmtpp, -1.0), [replace(line, dated=True) for line in MARKED])
    (forecast,) = predictions(task, [Timeline(np.array([86400.0]), ["2"], dated=True)])
    assert (forecast["after"], forecast["unit"]) == ("1970-01-02 00:00:00", "days")
    assert forecast["wait"]["10%"] > 0
    assert forecast["wait"]["90%"] is None
    probs = forecast["probabilities"]
    assert set(probs) == {"1", "2", "3"}
    assert forecast["mark"] == max(probs, key=probs.get)


@every_kind
def test_the_predicted_time_is_the_median_given_that_an_event_comes(kind):
    task = build(kind)
    corpus = corpus_of(task, [Timeline(np.array([1.0, 4.0]), end=9.0)])
    scores = score(task, corpus)
    median = scores["median"][0]
    later, never = (next_probs(task, [], horizon)[1] for horizon in (median, 1e4))
    assert later - never == pytest.approx((1 - never) / 2, abs=1e-5)
    assert task.objective.outputs(corpus, scores)["absolute_error"] == pytest.approx(
        [abs(median - 3)]
    )


def test_the_median_gap_and_the_last_mark():
    lines = [Timeline(np.array([1.0, 2, 4, 4, 14]), list("abbaa"), 0, 20)]
    task = build(LogNormal, lines, resolution=1.0)
    corpus = corpus_of(task, lines)
    outputs = task.objective.outputs(
        corpus, median_gap_and_last_mark(task.head.target, corpus, corpus)
    )
    # The gaps are 1, 1, 2, 0 and 10. The first mark has none before it, so it gets the commonest.
    found = summarise(
        task.objective.metrics, {"targets": task.objective.targets(corpus), **outputs}
    )
    assert found == pytest.approx({"accuracy": 3 / 5, "mae": (1 + 1 + 9) / 5})


@torch.no_grad()
def futures(task, line, count, length, seed=0, temperature=1.0):
    history = Corpus.from_examples([encode(Record("h", line), task.codec, Counter())])
    history = task.head.presented(history)
    return list(
        task.objective.sample_after(history, Sampling(seed, count, temperature, 0, length, None))
    )


@every_kind
@pytest.mark.parametrize("waited", [0.0, 1.5])
def test_sampled_waits_follow_the_likelihood(kind, waited):
    task = build(kind)
    drawn = futures(task, Timeline(np.array([1.0]), end=1 + waited), 2000, 1)
    waits = np.array([entry["waits"][0] if entry["times"] else np.inf for entry in drawn])
    so_far, times = next_probs(task, [], waited)[1], (0.1, 0.5, 2, 50)
    left = [next_probs(task, [], waited + time)[1] / so_far for time in times]
    assert [np.mean(waits > time) for time in times] == pytest.approx(left, abs=0.035)


@pytest.mark.parametrize("carries_state", [True, False])
def test_each_sampled_event_is_drawn_given_the_sampled_ones_before(carries_state, monkeypatch):
    task = build(LogNormal, MARKED, resolution=0.25)
    head, seen = task.head, []
    task.carries_state, draw = carries_state, head.draw_wait
    monkeypatch.setattr(head, "draw_wait", lambda p, *rest: seen.append(p[1]) or draw(p, *rest))
    line = Timeline(np.array([1.0, 2.0]), ["1", "2"], end=2.5)
    _, future = futures(task, line, 2, 6)
    assert future["times"] == pytest.approx(2.5 + future["waits"].cumsum())
    assert not (future["waits"] % 0.25).any()
    whole = Timeline(np.append(line.times, future["times"]), line.marks + future["marks"])
    y, _ = run(task, corpus_of(task, [whole]))
    torch.testing.assert_close(torch.stack(seen).float(), task.head.gap_head(y)[1:-1])


@pytest.mark.parametrize("temperature", [1.0, 0.2])
def test_sampled_marks_follow_their_probabilities(temperature):
    task, line = build(LogNormal, MARKED), Timeline(np.array([1.0]), ["2"])
    task.head.mark_head.bias.data = torch.tensor([3.0, 1, 0, 0.5])
    probs = predictions(task, [line])[0]["probabilities"]
    counts = Counter(entry["marks"][0] for entry in futures(task, line, 2000, 1, 0, temperature))
    weights = np.array(list(probs.values())) ** (1 / temperature)
    assert [counts[mark] / 2000 for mark in probs] == pytest.approx(
        weights / weights.sum(), abs=0.035
    )


def copying(distance):
    """A model that always copies the mark so many events before the last, if there is one."""
    task = build(LogNormal, MARKED)
    task.head.pointer.choice.bias.data[1:] = -30
    task.head.pointer.choice.bias.data[1 + distance] = 30
    return task


def test_a_copy_comes_from_its_own_sequence_and_is_scored_as_it_is_predicted():
    task = copying(1)
    lines = [Timeline(np.arange(1.0, 5), list(marks)) for marks in ("1212", "2120")]
    corpus = corpus_of(task, lines)
    y, batch = run(task, corpus)
    task.head._forecasting = True
    scores = task.head.score(y, batch)
    torch.testing.assert_close(scores["marks"].exp().sum(dim=1), torch.ones(8))
    of_true = scores["marks"][torch.arange(8), batch.real("mark")]
    torch.testing.assert_close(scores["mark_loss"], -of_true * batch.real("event"))
    is_certain = scores["marks"].max(dim=1).values > -1e-3
    assert is_certain.tolist() == [False, True, True, True] * 2
    copied = [task.codec.symbols[mark] for mark in scores["best"][is_certain]]
    assert copied == list("121" + "212")


def test_sampled_marks_are_copied_from_the_history_and_then_from_each_other():
    line = Timeline(np.arange(1.0, 4), ["1", "1", "2"])
    (future,) = futures(copying(2), line, 1, 7)
    assert future["marks"] == list("1121121")


@pytest.mark.usefixtures("without_pictures")
def test_a_model_continues_the_dated_sequences_of_a_file(tmp_path, cli):
    random, path = np.random.default_rng(0), tmp_path / "log.csv"
    times = np.datetime64("2020-01-01T00:00") + random.integers(1, 3000, (12, 6)).cumsum(axis=1)
    rows = (f"u{n},{time},{'ab'[n % 2]}\n" for n, entry in enumerate(times) for time in entry)
    path.write_text("id,time,mark\n" + "".join(rows))
    settings = "dataset=events", f"dataset.root={path}", "dataset.resolution=0.5"
    model = seqexp.fit(*settings, "trainer.max_steps=1", run_dir=tmp_path / "run")
    assert model.result["baselines"][1]["name"] == "median gap, last mark"

    lines = model.sample(path, count=2, max_length=3)
    assert [line["id"] for line in lines[:4]] == ["u0", "u0", "u1", "u1"]
    days = np.diff(np.array([lines[0]["after"], *lines[0]["times"]], "datetime64[s]")).astype(int)
    assert (lines[0]["unit"], len(lines[0]["marks"])) == ("days", 3)
    assert days / 86400 == pytest.approx(lines[0]["waits"])
    assert model.sample(path, max_length=3) == lines[::2] != lines[1::2]
    printed = cli("predict", "run", path, "--sample", "--count=2", "--max-length=3").out
    assert list(map(json.loads, printed.splitlines())) == lines
    assert model.sample(path, max_length=3, seed=1) != lines[::2]
    for prompt, message in [("", "as a pathlib.Path"), (tmp_path / "absent.csv", "does not exist")]:
        with pytest.raises(seqexp.SeqexpError, match=message):
            model.sample(prompt)
