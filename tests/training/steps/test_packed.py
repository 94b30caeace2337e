"""A packed step is a padded one without its padding, natively or in groups."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqexp import Packed, Padded
from seqexp.batching.placement import resident_fields
from seqexp.data.cache import prepare
from seqexp.data.corpus import Corpus, Ragged
from seqexp.models.lstm import LSTM
from seqexp.training.device import Machine
from seqexp.training.evaluation import score
from seqexp.training.run import run
from seqexp.training.steps import make_step
from tests import harness

CASES = harness.cases() | {
    f"tidigits-{model}": ("tidigits", f"model={model}") for model in harness.options("model")
}
MODELS = {f"tagged-{model}": ("tagged", f"model={model}") for model in harness.options("model")}


class Own(LSTM):
    def forward(self, x, lengths, state=None):
        return super().forward(x.tanh(), lengths, state)


def with_own(experiment):
    return replace(experiment, backbone=partial(Own, hidden_size=8, dropout=0.2))


def first_step(experiment, strategy, corpus=None, resident=False):
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec).train()
    corpus = task.objective.presented(corpus or data.splits["train"])
    fields = resident_fields(corpus, torch.device("cpu"), room=1e9) if resident else {}
    epoch = make_step(task, corpus, strategy.plan(corpus.lengths), Machine(), resident=fields)
    for part in epoch.loader.parts(epoch.plan[0]):
        epoch.backward(part)
    return epoch


def assert_same_gradient(one, other, atol=2e-6):
    gradients = ({k: p.grad for k, p in e.task.named_parameters()} for e in (one, other))
    torch.testing.assert_close(*gradients, atol=atol, rtol=1e-4)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_the_gradient_is_the_padded_one_with_dropout_and_augmentation(case):
    experiment = harness.experiment(*case)
    packed = first_step(experiment, Packed(batch_size=7), resident=True)
    padded_only = {"task=synthesis", "model=rocket"} & set(case) or case == ("handwriting",)
    assert packed.loader.packs == (not padded_only)
    # DeltaNet normalises each head's output, and in a head of two units that magnifies rounding.
    atol = 5e-5 if "model=deltanet" in case else 2e-6
    assert_same_gradient(packed, first_step(experiment, Padded(batch_size=7)), atol)


def stretched(corpus, lengths):
    """Sequences of these lengths, made of the corpus's tokens over and over."""

    def take(field, index):
        if not isinstance(field, Ragged):
            return field[index]
        items = [field[i] for i in index]
        return Ragged(np.concatenate(items), np.cumsum([0, *map(len, items)]))

    tokens, sequences = np.arange(sum(lengths)) % corpus.size, np.arange(len(lengths)) % len(corpus)
    return Corpus(
        np.cumsum([0, *lengths]),
        {name: take(field, tokens) for name, field in corpus.tokens.items()},
        {name: take(field, sequences) for name, field in corpus.sequences.items()},
    )


class Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.largest = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            self.largest = max(self.largest, tensor.untyped_storage().nbytes())
        return result


MEMORY_CASES = harness.cases() | MODELS | {"own backbone": None}


@pytest.mark.slow
@pytest.mark.parametrize("case", MEMORY_CASES.values(), ids=MEMORY_CASES)
def test_memory_follows_real_tokens(case):
    """The same tokens in even rows set the scale, and padding to the longest is 100 times that."""
    experiment = harness.experiment(*case) if case else with_own(harness.experiment("ptb"))
    train = prepare(experiment.reader).splits["train"]

    def largest(lengths):
        corpus, strategy = stretched(train, lengths), Packed(batch_size=len(lengths))
        with Shapes() as shapes:
            task = first_step(experiment, strategy, corpus).task
            # Decoding a transcript of this length would take minutes.
            if experiment.has_token_loss:
                score(task, task.objective.presented(corpus), strategy, Machine())
        return shapes.largest

    assert largest([4000] + [20] * 200) < 10 * largest([40] * 200)


def test_the_measure_of_memory_sees_padding():
    experiment = harness.experiment("ptb")
    corpus = stretched(prepare(experiment.reader).splits["train"], [4000] + [20] * 200)
    with Shapes() as shapes:
        first_step(experiment, Padded(batch_size=201), corpus)
    assert shapes.largest >= 201 * 4000 * 8 * 4


def test_a_backbone_without_a_packed_path_runs_in_groups_with_the_same_gradient():
    experiment = with_own(harness.experiment("ptb"))
    corpus = stretched(prepare(experiment.reader).splits["train"], [300, 3, 90, 7, 1, 280, 5, 4])
    packed = first_step(experiment, Packed(batch_size=8), corpus)
    assert [len(part) for part in packed.loader.parts(packed.plan[0])] == [4, 4]
    assert packed.loader.positions(0) == 4 * 300 + 4 * 5
    assert_same_gradient(packed, first_step(experiment, Padded(batch_size=8), corpus))


@pytest.mark.parametrize("dataset", ["arrays", "tidigits"])
def test_only_a_very_uneven_step_is_divided_for_a_whole_sequence_loss(dataset):
    experiment, strategy = harness.experiment(dataset), Packed(batch_size=60)
    train = prepare(experiment.reader).splits["train"]
    usual = first_step(experiment, strategy, stretched(train, [150] + [20] * 59))
    assert len(usual.loader.parts(usual.plan[0])) == 1
    corpus = stretched(train, [600] + [20] * 59)
    packed = first_step(experiment, strategy, corpus)
    assert (packed.loader.packs, len(packed.loader.parts(packed.plan[0]))) == (True, 2)
    assert_same_gradient(packed, first_step(experiment, Padded(batch_size=60), corpus))


class Smoothing(nn.Module):
    def forward(self, y):
        return y + nn.functional.pad(y, (0, 0, 1, -1))


def test_a_subclass_that_swaps_a_layer_is_not_given_the_built_in_packed_path():
    class Smoothed(LSTM):
        def __init__(self, input_size):
            super().__init__(input_size, 8)
            self.dropout = Smoothing()

    class Willing(LSTM):
        forward_packed = LSTM.forward_packed

    experiment = replace(harness.experiment("ptb"), backbone=partial(Smoothed))
    steps = (first_step(experiment, kind(batch_size=7)) for kind in (Packed, Padded))
    assert_same_gradient(*steps)
    assert Willing.packs()


@pytest.mark.parametrize("own", [False, True])
def test_a_run_says_when_it_falls_back_and_reports_its_true_padding(own, tmp_path, caplog):
    experiment = harness.experiment("ptb", "batching=packed")
    with caplog.at_level("INFO", "seqexp"):
        result = run(with_own(experiment) if own else experiment, tmp_path)
    assert ("Own has no packed path" in caplog.text) == (result["padding"] > 0) == own


def test_a_large_model_without_a_packed_path_gets_less_padding(tmp_path, monkeypatch):
    experiment = with_own(harness.experiment("ptb", "batching=packed", "batching.batch_size=32"))
    small = run(experiment, tmp_path / "small")
    monkeypatch.setattr("seqexp.training.loading._LARGE_MODEL", 10)
    large = run(experiment, tmp_path / "large")
    assert large["padding"] < small["padding"]
    assert large["test"]["loss"] == pytest.approx(small["test"]["loss"], rel=1e-4)
