import numpy as np
import pytest
import torch

import seqexp
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.cache import prepare
from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import Sentences, TableRows
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.encoders.shortcuts import BagOfWords, SummaryStatistics
from tests import harness


def batch_of(corpus, epoch=0):
    return collate(corpus, Rows.whole(np.arange(len(corpus)), corpus.lengths), epoch=epoch)


@pytest.fixture
def classifier():
    experiment = harness.experiment("arrays", "task.shortcut=true")
    data = prepare(experiment.reader)
    return experiment.build_task(data.codec), data.splits["train"]


def test_each_epoch_drops_the_backbone_for_another_half_of_the_sequences(classifier):
    task, corpus = classifier

    def vectors(epoch):
        batch = batch_of(corpus, epoch)
        y = torch.ones(len(batch), batch.width, task.backbone.output_size)
        return task.head.vector(y, batch.lengths, batch)

    kept = torch.stack([vectors(epoch).mean(dim=1) for epoch in range(30)]).detach()
    assert kept.unique().tolist() == [0, 1]
    assert kept.mean() == pytest.approx(0.5, abs=0.08)
    assert (kept.std(dim=0) > 0).all() and (kept.std(dim=1) > 0).all()
    task.eval()
    assert (vectors(0) == 1).all()


def test_a_classifier_drops_a_fifth_of_its_inputs_in_training_alone(classifier):
    task, corpus = classifier
    batch, encoder = batch_of(corpus), task.encoder
    with torch.random.fork_rng():
        torch.manual_seed(0)
        dropped = encoder(batch, None)[0]
    whole = encoder.eval()(batch, None)[0]
    assert whole[..., : batch["values"].shape[2]].equal(batch["values"])
    assert (dropped[whole != 0] == 0).float().mean() == pytest.approx(0.2, abs=0.06)


def test_the_statistics_are_of_real_rows_alone():
    values = [np.float32([[3], [1], [8], [2]]), np.float32([[5], [4]]), np.float32([[-1]])]
    missing = [entry == 8 for entry in values]
    shortcut = SummaryStatistics(TableRows(2, []), 12)
    batch = batch_of(seqexp.corpus({"values": values, "missing": missing}))
    assert not shortcut(batch).any()

    shortcut.weight.data = torch.eye(12) / shortcut.scale
    for found, *columns in zip(shortcut(batch), values, missing, strict=True):
        x = np.hstack(columns)
        expected = np.concatenate([x.mean(0), x[-1], x.std(0), x[0], x.min(0), x.max(0)])
        np.testing.assert_allclose(2 * (found / 2).sinh().detach(), expected, atol=1e-5)


def test_the_bag_counts_neither_padding_nor_unknown_words():
    documents = [[[0, 2, 2], [1], [2]], [[1, 1]], [[0]]]
    examples = [Example(tokens={"words": list(map(np.int32, entry))}) for entry in documents]
    bag = BagOfWords(Sentences(["a", "<unk>", "b"], 1, True, False, 0), 3)
    bag.words.weight.data = torch.eye(3)
    found = bag(batch_of(Corpus.from_examples(examples)))
    assert found.tolist() == [[0.5, 0, 1.5], [0, 0, 0], [1, 0, 0]]


def test_a_users_encoder_may_have_a_layer_named_shortcut():
    class Residual(Encoder):
        def __init__(self):
            super().__init__()
            self.shortcut = torch.nn.Identity()

        def forward(self, x):
            return self.shortcut(x)

    assert Residual()(torch.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize("dataset", ["arrays", "table", "documents"])
def test_by_default_a_head_sees_nothing_but_the_backbones_outputs(dataset):
    experiment = harness.experiment(dataset)
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    assert task.head.shortcut is None
