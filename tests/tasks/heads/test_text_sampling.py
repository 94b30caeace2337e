"""Samples of text: the incremental path, the filters, and stop strings."""

import math
from collections import Counter
from pathlib import Path

import pytest
import torch

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.models.trials import perturb
from seqexp.tasks.heads.sampling import Continuation, choose, filtered
from seqexp.tasks.protocols import Sampling
from tests import harness
from tests.gpu.card import CAUSAL


def language_model(*overrides):
    experiment = harness.experiment("ptb", *overrides)
    task = experiment.build_task(prepare(experiment.reader).codec).eval()
    perturb(task)
    return task.requires_grad_(False)


def sampling(count=1, max_length=12, temperature=1.0, **more):
    return Sampling(0, count, temperature, 0, max_length, Path(), **more)


def samples(task, prompts, **settings):
    return list(task.head.sample(prompts, sampling(**settings)))


MODELS = {name: model for name, model in CAUSAL.items() if name != "rocket"} | {
    "short context": ("model=transformer", "model.context=5"),
    "context of one": ("model=transformer", "model.context=1"),
    "short hybrid": ("model=hybrid", "model.num_layers=2", "model.context=70"),
}


@pytest.mark.parametrize("prompt", [1, 9])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_token_by_token_gives_the_outputs_of_whole_rows_which_may_be_chosen_anew(model, prompt):
    layers = ["model.num_layers=2"]
    task = language_model(*model, *layers)
    ids = torch.randint(5, (3, 80), generator=torch.Generator().manual_seed(0))
    run, rows = Continuation(task), torch.tensor([2, 0, 2, 1])
    run(inputs=ids[:, :prompt])
    for position in range(prompt, 80):
        if position == 20:
            ids = ids[rows]
            ids[0, 20:] = 3
            run.select(rows)
        y = run(inputs=ids[:, position, None])
        if position in (prompt, 19, 20, 79):
            whole = Continuation(task)(inputs=ids[:, : position + 1])
            torch.testing.assert_close(y, whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model", ["lstm", "transformer"])
def test_a_sample_does_not_depend_on_those_that_are_drawn_with_it(model):
    task = language_model(f"model={model}")
    prompts = ["", task.head.target.decode([3, 4, 5, 6]), task.head.target.decode([4])]
    together = samples(task, prompts, count=13)
    assert len({line["sample"] for line in together}) > 30
    for number, prompt in enumerate(prompts):
        for line, same in zip(
            samples(task, [prompt], count=2), together[13 * number :], strict=False
        ):
            assert line == same | {"log_probability": pytest.approx(same["log_probability"])}
            assert line["sample"].startswith(prompt)


def test_the_log_probability_is_that_of_the_added_tokens_under_the_unfiltered_model():
    task = language_model("model=transformer")
    head, prompt = task.head, task.head.target.decode([3, 4])
    for line in samples(task, [prompt], count=4, max_length=6, temperature=0.5, top_k=4):
        ids = head.target.encode(line["sample"])
        ids += [head.target.end] * (len(ids) < 9)
        total = 0.0
        for position in range(3, len(ids)):
            y = Continuation(task)(inputs=torch.tensor([ids[:position]]))
            total += head.output(head.projection(y)).log_softmax(-1)[0, ids[position]]
        assert line["log_probability"] == pytest.approx(float(total), rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0.1, 0.5, 0.25, 0.15]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"top_k": 1}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 2 / 3, 1 / 3, 0]),
        ({"top_k": 9}, [0.1, 0.5, 0.25, 0.15]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
        ({"top_p": 0.8}, [0, 5 / 9, 2.5 / 9, 1.5 / 9]),
        ({"top_k": 3, "top_p": 0.8}, [0, 2 / 3, 1 / 3, 0]),
        ({"temperature": 0.5, "top_p": 0.8}, [0, 0.8, 0.2, 0]),
    ],
    ids=str,
)
def test_draws_follow_the_filtered_probabilities(settings, expected):
    log_probs = torch.tensor([0.1, 0.5, 0.25, 0.15]).log().expand(1001, 4)
    uniform = torch.linspace(0, math.nextafter(1, 0), 1001, dtype=torch.float64)
    counts = Counter(choose(filtered(log_probs, sampling(**settings)), uniform).tolist())
    assert [counts[id_] / 1001 for id_ in range(4)] == pytest.approx(expected, abs=0.002)
    assert set(counts) == {id_ for id_, share in enumerate(expected) if share}


@pytest.mark.parametrize("unit", ["word", "byte"])
def test_a_sample_ends_before_the_first_stop_string_after_its_prompt(unit):
    task = language_model(f"dataset.unit={unit}")
    free = max((line["sample"] for line in samples(task, ["a"], count=8, max_length=30)), key=len)
    stop = next(free[i : i + 3] for i in range(8, 99) if "\ufffd" not in free[i : i + 3] or i > 15)
    prompt = task.head.target.decode(task.head.target.encode("a")[1:])
    stopped = samples(task, ["a"], count=8, max_length=30, stop=["never", stop])
    assert free[: free.index(stop, len(prompt))] in [line["sample"] for line in stopped]
    assert all(line["sample"].startswith(prompt) for line in samples(task, ["a"], stop=[prompt]))


@pytest.mark.parametrize(
    "settings", [{"top_k": 0}, {"top_p": 0}, {"top_p": 1.5}, {"stop": [""]}, {"temperature": -1}]
)
def test_settings_out_of_range_are_refused(settings):
    with pytest.raises(SeqexpError, match="must be"):
        sampling(**settings)


def test_a_task_that_draws_numbers_refuses_the_options_for_text():
    experiment = harness.experiment("hawkes")
    data = prepare(experiment.reader)
    head = experiment.build_task(data.codec).eval().head
    with pytest.raises(SeqexpError, match="for samples of text"):
        next(head.sample_after(data.splits["test"].head(1), sampling(top_p=0.9)))
