"""Every dataset and task on the card."""

import pytest

from tests import harness
from tests.gpu.card import DEVICE, train

pytestmark = pytest.mark.gpu

CASES = harness.cases() | {
    f"ptb-{model}": ("ptb", f"model={model}") for model in ("gru", "qrnn", "transformer")
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize("strategy", ["bucketed", "stateful"])
def test_a_run_resumes_exactly_and_agrees_with_the_cpu(case, strategy, tmp_path):
    def until(steps, name, device=DEVICE):
        settings = [f"batching={strategy}", f"trainer.max_steps={steps}", "optim=sgd"]
        return train(tmp_path / name, *case, *settings, "optim.lr=0.01", device=device)

    whole = until(5, "whole")
    until(2, "resumed")
    assert until(5, "resumed")["weights_sha256"] == whole["weights_sha256"]
    assert until(5, "cpu", "cpu")["test"]["loss"] == pytest.approx(whole["test"]["loss"], rel=1e-3)
