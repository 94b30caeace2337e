import numpy as np
import pytest

import seqexp
from seqexp.metrics.definitions import summarise

CORPUS = seqexp.corpus({"x": [[1, 2, 3], [4]]})
SCORES = {"loss": np.ones(4), "distance": np.arange(4.0), "correct": np.array([1, 0, 1, 1]) > 0}
SCORES["labelled"] = np.ones(4)


class Own(seqexp.TokenTask):
    metrics = ("distance", "accuracy")
    forward = loss = None


def test_a_token_tasks_scores_become_its_metrics():
    table = Own().outputs(CORPUS, SCORES) | {"targets": Own().targets(CORPUS)}
    expected = {"loss": 1, "targets": 4, "distance": 1.5, "accuracy": 0.75}
    assert summarise(Own.metrics, table) == expected


def test_a_task_without_predictions_says_so():
    with pytest.raises(seqexp.SeqexpError, match="Own makes no predictions"):
        Own().predict(CORPUS, lambda: SCORES)
