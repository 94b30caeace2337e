from collections import Counter

import numpy as np
import pytest
import torch

from seqexp.batching.padded import Padded
from seqexp.data.cache import prepare
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import DONE
from seqexp.data.readers.handwriting.codec import Ink
from seqexp.data.record import Record
from seqexp.tasks.heads.pen import Request, write
from seqexp.training.device import Machine
from seqexp.training.evaluation import score
from tests import harness

REQUESTS = [Request("abc", 0.0, 4), Request("a", 2.0, 2), Request("cab ba", float("inf"), 3)]


@pytest.fixture
def task():
    experiment = harness.experiment("handwriting")
    task = experiment.build_task(prepare(experiment.reader).codec).eval().requires_grad_(False)
    task.head.output.bias[DONE] = -1
    return task


def test_a_samples_probability_is_what_evaluation_gives_it(task):
    for request, written in zip(REQUESTS, write(task.head, REQUESTS, 200), strict=True):
        points = Ink.of_strokes(written.strokes, "").points
        example = task.codec.encode(Record("", Ink(points, request.text, True)), Counter())
        loss = score(task, Corpus.from_examples([example]), Padded(batch_size=1), Machine())["loss"]
        assert written.finished
        assert written.log_probability == pytest.approx(-loss.sum(), rel=1e-4)


def test_a_sample_depends_on_neither_its_company_nor_carried_state(task, monkeypatch):
    together = write(task.head, REQUESTS)
    monkeypatch.setattr(task, "carries_state", False)
    for request, expected in zip(REQUESTS, together, strict=True):
        (alone,) = write(task.head, [request])
        assert np.vstack(alone.strokes) == pytest.approx(np.vstack(expected.strokes), abs=1e-4)


def test_a_line_that_never_ends_is_cut_and_says_so(task):
    task.head.output.bias[DONE] = -torch.inf
    (written,) = write(task.head, REQUESTS[:1], 7)
    assert (len(np.vstack(written.strokes)), written.finished) == (8, False)
