"""Promise 4: a pairing trains, or is refused before any data is read.

test_coverage.py trains every dataset and task under every strategy.
"""

import re

import pytest

from seqexp import SeqexpError
from seqexp.models.bilstm import BiLSTM
from seqexp.training.run import run
from tests import harness

REFUSED = {("bilstm", "chunked"), ("bilstm", "stateful")}


def refusal(*case):
    """The message for a pairing whose data does not exist, so that reading it would fail."""
    with pytest.raises(SeqexpError) as error:
        harness.experiment(*case, "dataset.root=/no/such/data")
    return str(error.value)


@pytest.mark.parametrize("strategy", harness.options("batching"))
@pytest.mark.parametrize("model", harness.options("model"))
def test_every_model_trains_or_names_a_pairing_that_does(model, strategy, tmp_path):
    case = ["tidigits", f"model={model}", f"batching={strategy}", "trainer.max_steps=3"]
    if (model, strategy) in REFUSED:
        message = refusal(*case)
        assert "cannot carry state" in message
        case.append(re.search(r"Use (\w+=\w+)", message)[1])
    assert run(harness.experiment(*case), tmp_path)["steps"] == 3


def test_a_model_that_looks_ahead_may_not_predict_the_next_token():
    assert re.search("looks ahead.*Use model=lstm", refusal("ptb", "model=bilstm"))


def test_a_task_for_other_data_is_refused():
    assert "Use task=lm" in refusal("ptb", "task=ctc")


def test_a_missing_refusal_is_caught(monkeypatch):
    monkeypatch.setattr(BiLSTM, "carries_state", True)
    with pytest.raises(pytest.fail.Exception):
        refusal("tidigits", "model=bilstm", "batching=stateful")
