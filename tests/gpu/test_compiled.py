"""`trainer.compile=true` on the card, where it uses CUDA graphs."""

import pytest
import torch

from tests.gpu.card import WIDE, needs_card, train

pytestmark = [pytest.mark.gpu, needs_card("Triton or CUDA graphs")]


@pytest.mark.parametrize("strategy", ["bucketed", "stateful", "packed"])
@pytest.mark.parametrize(
    ("dataset", "model"),
    [("tidigits", "lstm"), ("ptb", "lstm"), ("ptb", "qrnn"), ("ptb", "transformer")],
)
def test_a_compiled_run_follows_the_eager_one_and_resumes(tmp_path, dataset, model, strategy):
    from torch._dynamo.utils import counters

    # A graph is replayed only from its third call, so a shape has to come up that often.
    case = [dataset, f"model={model}", f"batching={strategy}", WIDE, "trainer.epochs=4"]
    case += ["optim.lr=0.001"]
    eager = train(tmp_path / "eager", *case)
    case += ["trainer.compile=true"]
    torch.compiler.reset()
    counters.clear()
    whole = train(tmp_path / "whole", *case)
    assert whole["test"]["loss"] == pytest.approx(eager["test"]["loss"], rel=1e-3)
    assert counters["stats"]["unique_graphs"]

    train(tmp_path / "resumed", *case, "trainer.max_steps=3")
    # A run usually goes on in a new process, which has no graphs yet.
    torch.compiler.reset()
    assert train(tmp_path / "resumed", *case)["weights_sha256"] == whole["weights_sha256"]
    assert not counters["inductor"]["cudagraph_skips"]
