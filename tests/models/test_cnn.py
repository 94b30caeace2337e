import numpy as np
import pytest
import torch

from seqexp import SeqexpError
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.checks.task import check_task
from seqexp.data.cache import prepare
from seqexp.models.cnn import CNN
from tests import harness


def test_the_bag_is_summed_and_the_rest_is_convolved_and_max_pooled():
    torch.manual_seed(0)
    model, x, lengths = CNN(5, 4, 1, bag_size=2), torch.randn(2, 9, 5), torch.tensor([9, 4])
    pooled = model.pool(model(x, lengths)[0], lengths)[1]
    bag, rest = x[1, :4].split([2, 3], dim=1)
    (layer,) = model.layers
    kernel = layer.weight.view(4, 3, 3).mT
    filters = torch.conv1d(torch.nn.functional.pad(rest.T, (2, 0)), kernel, layer.bias).relu()
    torch.testing.assert_close(pooled, torch.cat([bag.sum(dim=0) / 2, filters.amax(dim=1)]))


def test_a_bag_that_takes_every_input_is_refused():
    with pytest.raises(SeqexpError, match=r"Set model\.bag_size=0"):
        CNN(4, bag_size=4)


def untrained(*case):
    experiment = harness.experiment(*case)
    data = prepare(experiment.reader)
    train = data.splits["train"]
    batch = collate(train, Rows.whole(np.arange(4), train.lengths))
    return experiment, experiment.build_task(data.codec), batch


@pytest.mark.parametrize("dataset", ["pairs", "documents"])
def test_members_train_alone_and_the_bag_has_more_say_in_a_longer_text(dataset):
    _, task, batch = untrained(dataset, "task=classification")
    head, (size, _) = task.head, task.backbone.members
    lengths = torch.tensor([1, 3, 20, 60])
    y = torch.rand(4, 60, task.backbone.output_size)
    pooled, layer = task.backbone.pool(y, lengths), head.output.logits
    bag, filters = (
        2 * pooled[:, part] @ layer.weight[:, part].T + layer.bias
        for part in (slice(size), slice(size, None))
    )

    def loss(logits):
        return torch.nn.functional.cross_entropy(logits, batch["label"], reduction="none")

    apart = (loss(bag) + loss(filters)) / 2
    torch.testing.assert_close(head.train().loss(y, lengths, batch), apart)
    votes = (lengths if dataset == "documents" else torch.tensor([1, 1, 1, 3])).sqrt()[:, None]
    together = loss((votes * bag + filters) / (votes + 1))
    torch.testing.assert_close(head.eval().score(y, lengths, batch)["loss"], together)


def test_only_the_bag_of_a_document_is_spared_the_large_eps():
    experiment, task, _ = untrained("documents", "task=classification")
    groups = experiment.optim.build(experiment.optim.grouped(task)).param_groups
    eps = {parameter: group["eps"] for group in groups for parameter in group["params"]}
    assert eps.pop(task.encoder.sentences.bag.weight) == 1e-8
    assert set(eps.values()) == {1e-3}


@pytest.mark.slow
def test_labelled_sentences_are_exact_under_every_strategy():
    experiment = harness.experiment("pairs", "task=classification")
    data = prepare(experiment.reader)
    findings = check_task(experiment, data.codec, data.splits["train"])
    assert {finding.holds for finding in findings} == {True}
