"""State that grows: a tensor is padded at the front of dimension 1 to join a longer one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from seqexp import Carry
from seqexp.batching.collate import collate
from seqexp.batching.stateful import Stateful
from seqexp.data.cache import prepare
from seqexp.models.backbone import Backbone
from seqexp.training import trainer
from seqexp.training.device import Machine
from seqexp.training.evaluation import score
from seqexp.training.lanes import Lanes
from seqexp.training.run import run
from tests import harness
from tests.contracts.test_reproducibility import run_with_snapshots


class Cache(Backbone):
    """Keeps all its inputs, and weighs each by how long ago it came."""

    def __init__(self, input_size):
        super().__init__()
        self.embed, self.output_size = nn.Linear(input_size, 5), 5

    def forward(self, x, lengths, state=None):
        x = self.embed(x)
        filled, past = state or (torch.zeros_like(lengths), x[:, :0])
        past = past[:, past.shape[1] - int(filled.max()) :]
        kept = torch.cat([past, x], dim=1)
        ago = torch.arange(past.shape[1], kept.shape[1])[:, None] - torch.arange(kept.shape[1])
        return ((ago >= 0) / (1 + ago.abs()) @ kept).tanh(), lengths, (filled + lengths, kept)


def with_cache(*overrides):
    return replace(harness.experiment("ptb", *overrides), backbone=partial(Cache))


def test_lanes_of_other_widths_are_joined_at_their_ends():
    lanes = Lanes(3)
    for lane, row in [(0, [1, 2]), (1, [3, 4, 5]), (2, [6])]:
        lanes.restore(np.array([lane]), torch.tensor([row]))
    assert lanes.state.tolist() == [[0, 1, 2], [3, 4, 5], [0, 0, 6]]


def test_windows_give_what_whole_sequences_do():
    experiment = with_cache()
    data = prepare(experiment.reader)
    task, corpus = experiment.build_task(data.codec), data.splits["test"]
    whole = score(task, corpus, experiment.strategy, Machine())["loss"]
    windows = score(task, corpus, Stateful(batch_size=4, window=3), Machine(accumulate=2))["loss"]
    np.testing.assert_allclose(windows, whole, rtol=1e-5)


def test_a_carry_follows_it():
    corpus, backbone, carry = prepare(with_cache().reader).splits["test"], Cache(1), Carry()
    for rows in Stateful(batch_size=3, window=2).plan(corpus.lengths):
        batch = collate(corpus, rows)
        x = batch["inputs"][..., None] / 10
        y, _, state = backbone(x, batch.lengths, carry.take(batch))
        carry.keep(batch, state)
        saved, carry = carry.state_dict(), Carry()
        carry.load_state_dict(saved)

        whole = collate(corpus, replace(rows, start=0 * rows.start))
        expected = backbone(whole["inputs"][..., None] / 10, whole.lengths)[0]
        for row, (start, stop) in enumerate(zip(rows.start, rows.stop, strict=True)):
            torch.testing.assert_close(y[row, : stop - start], expected[row, start:stop])


@pytest.mark.parametrize("setting", ["batching=stateful", "trainer.state_passing=0.7"])
def test_a_run_resumes_with_it(setting, tmp_path, monkeypatch):
    experiment = with_cache(setting, "trainer.epochs=1", "trainer.checkpoint_every=3")
    whole, snapshots = run_with_snapshots(experiment, tmp_path, monkeypatch)
    assert run(experiment, snapshots[0])["weights_sha256"] == whole["weights_sha256"]


@pytest.mark.parametrize(("context", "compiles"), [("null", False), ("3", True)])
def test_only_a_state_of_one_shape_is_compiled(context, compiles, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(trainer, "compile_for", lambda *arguments: asked.append(arguments))
    model = ["model=transformer", "model.heads=2", f"model.context={context}", "batching=stateful"]
    run(harness.experiment("ptb", *model, "trainer.compile=true", "trainer.max_steps=1"), tmp_path)
    assert bool(asked) == compiles
