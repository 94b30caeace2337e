import json
import math
from itertools import pairwise

import numpy as np
import pytest
import torch

from seqexp import SeqexpError
from seqexp.data.cache import prepare
from seqexp.data.corpus import Corpus, Example
from seqexp.training.run import run
from tests import harness
from tests.tasks.heads.subsampling import Guarded, Pooled, Strided, subsampling

NOTE = "utterances too short for CTC, left out of the loss"
each_backbone = pytest.mark.parametrize(
    ("kind", "factor"), [(Strided, 3), (Strided, 4), (Pooled, 3)]
)


def built(*overrides):
    experiment = harness.experiment("tidigits", *overrides)
    data = prepare(experiment.reader)
    return experiment, data, experiment.build_task(data.codec)


def fitting_labels(task, corpus):
    """Each sequence's label count, or 0 if it has too few outputs for them."""
    each = [corpus.sequences["labels"][i] for i in range(len(corpus))]
    needed = [len(ids) + sum(a == b for a, b in pairwise(ids)) for ids in each]
    return (task.backbone.count(corpus.lengths) >= needed) * np.array([*map(len, each)])


@each_backbone
@pytest.mark.parametrize("strategy", ["bucketed", "stateful"])
def test_skip_counts_what_subsampling_leaves_too_short(kind, factor, strategy, tmp_path):
    experiment, data, task = built(
        *subsampling(kind, factor),
        *("task.infeasible=skip", f"batching={strategy}", f"batching.window={2 * factor}"),
    )
    result = run(experiment, tmp_path)
    train, test = (fitting_labels(task, data.splits[split]) for split in ("train", "test"))
    assert 0 < result["notes"]["train"][NOTE] == (train == 0).sum() < len(train)
    assert result["test"]["targets"] == test.sum()
    assert math.isfinite(result["test"]["loss"])
    lines = [*map(json.loads, (tmp_path / "test_outputs.jsonl").read_text().splitlines())]
    assert [x["feasible"] for x in lines] == [x["loss"] > 0 for x in lines] == (test > 0).tolist()


@each_backbone
def test_refuse_names_the_factor_and_the_fixes(kind, factor, tmp_path):
    experiment, data, task = built(*subsampling(kind, factor))
    count = (fitting_labels(task, data.splits["train"]) == 0).sum()
    message = rf"^{count} training .* by {factor}: train\d+.*Subsample less.*infeasible=skip"
    with pytest.raises(SeqexpError, match=message):
        run(experiment, tmp_path)


def test_skip_is_no_fix_where_nothing_would_remain(tmp_path):
    experiment, *_ = built(*subsampling(Pooled, 16), "task.infeasible=skip")
    with pytest.raises(SeqexpError, match=r"^22 training .*or lower dataset\.stride\.$"):
        run(experiment, tmp_path)


def test_an_input_of_one_token_does_not_hide_subsampling_from_a_later_one():
    _, data, task = built(*subsampling(Guarded, 3))
    lengths, train = task.head.model_probe, data.splits["train"]
    one = Example(tokens={"frames": np.zeros((1, data.codec.input_size), np.float32)})
    passes = []
    task.backbone.register_forward_hook(lambda _, given, __: passes.append(given[0].shape[1]))
    assert lengths.stride(Corpus.from_examples([one])) == 1
    assert passes == [1]
    assert lengths.stride(train) == 3


def test_a_delay_is_refused_before_the_lengths_are(tmp_path):
    experiment, *_ = built(*subsampling(Strided, 4), "dataset.delay=2")
    with pytest.raises(SeqexpError, match=r"needs dataset\.delay=0"):
        run(experiment, tmp_path)


def test_lengths_that_depend_on_the_batch_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(Strided, "count", lambda _, n: n if len(n) == 1 else n.clamp(max=1))
    with pytest.raises(SeqexpError, match="lets padding or other rows reach a sequence"):
        run(built(*subsampling(Strided, 1))[0], tmp_path)
    with pytest.raises(SeqexpError, match="must depend on the input's length alone"):
        run(built(*subsampling(Strided, 1), "trainer.check=false")[0], tmp_path)


@pytest.mark.parametrize(
    ("case", "allowed"), [((), range(1)), (subsampling(Strided, 3), range(1, 13))]
)
def test_trial_passes_are_few_and_change_no_mode_or_generator(case, allowed):
    _, data, task = built(*case)
    modes = []

    def draw(module, _):
        modes.append(module.training)
        torch.rand(1)

    task.backbone.register_forward_pre_hook(draw)
    before = torch.get_rng_state()
    for corpus in 3 * [*data.splits.values()]:
        task.objective.targets(corpus)
    assert len(modes) in allowed
    assert not any(modes)
    assert task.backbone.training
    assert torch.get_rng_state().equal(before)
