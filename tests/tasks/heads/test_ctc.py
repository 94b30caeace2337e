import pickle
import re
from itertools import groupby, product

import numpy as np
import pytest
import torch

from seqexp import SeqexpError
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.data.cache import prepare
from seqexp.data.corpus import Corpus, Example
from seqexp.data.targets import Transcript
from seqexp.metrics.definitions import summarise
from seqexp.tasks.encoders.augmentation import Masking
from seqexp.tasks.encoders.frames import FrameEncoder
from seqexp.tasks.heads.ctc import CTCHead
from seqexp.tasks.heads.transcripts import errors
from seqexp.training.run import run
from tests import harness
from tests.models.kernel_tools import CUDA, Operations
from tests.samples.tidigits import write_pickles


def test_loss_and_decoding_against_all_paths():
    experiment = harness.experiment("speech")
    codec = prepare(experiment.reader).codec
    task, size = experiment.build_task(codec), len(codec.symbols)
    example = Example(
        {"frames": np.zeros((codec.delay + 4, 1))}, ragged={"labels": np.array([2, 2])}
    )
    corpus = Corpus.from_examples([example])
    batch = collate(corpus, Rows.whole(np.array([0]), corpus.lengths))
    best_path = torch.tensor([[4] * codec.delay + [2, 2, 0, 2]])
    y = (torch.rand(1, batch.width, size) + 2 * torch.eye(size)[best_path]).log_softmax(-1)

    paths = product(range(size), repeat=4)
    spelling = [path for path in paths if [i for i, _ in groupby(path) if i] == [2, 2]]
    chance = sum(y[0, codec.delay + torch.arange(4), list(path)].sum().exp() for path in spelling)
    scores = task.objective.score(y, batch.lengths, batch)
    assert scores["prediction"] == [2 * codec.symbols[2]]
    assert scores["loss"].item() == pytest.approx(-chance.log().item(), rel=1e-5)
    assert scores["log_probability"].item() == pytest.approx(chance.log().item(), rel=1e-5)


def head_and_batch(lengths, labels, device):
    """The first three tokens are the delay."""
    examples = [
        Example({"frames": np.zeros((length, 1))}, ragged={"labels": np.array(ids, np.int64)})
        for length, ids in zip(lengths, labels, strict=True)
    ]
    corpus = Corpus.from_examples(examples)
    batch = collate(corpus, Rows.whole(np.arange(len(corpus)), corpus.lengths)).to(device)
    y = torch.randn(len(batch), batch.width, 3, generator=torch.Generator().manual_seed(0))
    head = CTCHead(Transcript(symbols=["<blank>", "<unk>", "a"], unit="char", delay=3), 3)
    return head, y.log_softmax(-1).to(device).requires_grad_(), batch


@pytest.mark.parametrize("device", [CUDA])
def test_the_loss_takes_few_operations_and_none_that_sorts(device):
    head, y, batch = head_and_batch([9, 6], [[1, 1, 2], [2]], device)
    with Operations() as seen:
        torch.autograd.grad(head.loss(y, batch.lengths, batch), y, y[:, 0, 0].detach())
    assert len(seen.names) <= 20
    assert {"seqexp::ctc", "seqexp::ctc_backward"} <= set(seen.names)
    assert not [name for name in seen.names if re.search("index|scatter|gather|copy", name)]


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("lengths", [[2, 3, 5, 9], [2, 3, 3, 1]])
def test_rows_that_the_delay_leaves_too_short_have_no_loss_or_gradient(lengths, device):
    head, y, batch = head_and_batch(lengths, [[1], [], [1, 1], [1, 2]], device)
    losses = head.loss(y, batch.lengths, batch)
    (gradient,) = torch.autograd.grad(losses.sum(), y)
    expected = [False, False, False, lengths[3] == 9]
    assert (losses != 0).tolist() == gradient.flatten(1).any(dim=1).tolist() == expected
    with torch.no_grad():
        scores = head.score(y, batch.lengths, batch)
    assert scores["prediction"][:2] == ["", ""]
    torch.testing.assert_close(scores["loss"], losses.double(), atol=1e-5, rtol=1e-5)


def test_the_gradient_before_the_softmax_is_pytorchs():
    head, y, batch = head_and_batch([9, 6], [[1, 1, 2], [2]], "cpu")
    log_p = y.log_softmax(dim=-1)
    theirs = torch.nn.functional.ctc_loss(
        log_p[:, 3:].transpose(0, 1), batch["labels"], [6, 3], [3, 1], reduction="sum"
    )
    ours = head.loss(y.log_softmax(dim=-1), batch.lengths, batch).sum()
    torch.testing.assert_close(*(torch.autograd.grad(loss, y)[0] for loss in (theirs, ours)))


def test_error_rates_are_totals_over_totals():
    table = errors(["a b c d", "ee", "f"], ["a c d", "ee ee", "f"])
    assert summarise(["wer", "cer", "ser"], table) == {"wer": 2 / 6, "cer": 5 / 10, "ser": 2 / 3}


def test_an_utterance_too_short_for_its_labels_is_never_a_silent_zero(tmp_path):
    write_pickles(tmp_path, 11)
    for split in ("train", "test"):
        for name, value in [("mfcc", np.ones((5, 4))), ("labels", [3, 3])]:
            path = tmp_path / f"{name}_{split}.pkl"
            path.write_bytes(pickle.dumps(pickle.loads(path.read_bytes()) | {"brief": value}))
    case = ("tidigits", f"dataset.root={tmp_path}")
    with pytest.raises(SeqexpError, match=r"1 training utterance.*brief.*task\.infeasible=skip"):
        run(harness.experiment(*case), tmp_path / "run")

    result = run(harness.experiment(*case, "task.infeasible=skip"), tmp_path / "run")
    counted = {"utterances too short for CTC, left out of the loss": 1}
    assert counted.items() <= result["notes"]["train"].items()
    assert counted.items() <= result["notes"]["test"].items()
    labels = pickle.loads((tmp_path / "labels_test.pkl").read_bytes())
    assert result["test"]["targets"] == sum(map(len, labels.values())) - 2
    assert '"id": "brief"' in (tmp_path / "run" / "test_outputs.jsonl").read_text()


def test_a_masked_frame_is_masked_in_every_token_that_holds_it():
    data = prepare(harness.experiment("tidigits", "dataset.lookahead=4").reader)
    corpus = data.splits["train"]
    batch = collate(corpus, Rows.whole(np.arange(len(corpus)), corpus.lengths))
    batch.fields["frames"] = torch.ones_like(batch["frames"])
    encoder = FrameEncoder(data.codec.declare_input(), None, Masking(1, 0.4, 3, 6))
    kept = encoder(batch, None)[0].unflatten(-1, (5, -1))
    assert kept[:, 1:, :3].equal(kept[:, :-1, 2:])
    assert kept.mean().item() == pytest.approx((1 - 1 / 5) * (1 - 1.5 / 6), abs=0.1)
