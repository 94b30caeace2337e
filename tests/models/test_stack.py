"""What the stacks of layers share: activation checkpoints, and the shapes of their state."""

import pytest
import torch

from seqexp.models.hybrid import Hybrid
from seqexp.models.stack import checkpoint_blocks
from seqexp.models.transformer import Transformer
from seqexp.training.memory import peak_tensor_bytes
from seqexp.training.run import run
from tests import harness

pytestmark = pytest.mark.usefixtures("without_pictures")

CHECKPOINTED = "trainer.checkpoint_activations=true"
MODELS = ["transformer", "bitransformer", "conformer", "hybrid", "mamba2", "mingru", "tcn"]


@pytest.mark.parametrize(
    ("model", "setting"),
    [
        *((model, "batching=packed") for model in MODELS),
        ("hybrid", "batching=stateful"),
        ("transformer", "trainer.recompute_window=8"),
        ("conformer", "batching=padded"),
    ],
)
def test_a_run_with_dropout_ends_with_the_same_weights(model, setting, tmp_path, caplog):
    case = "tidigits", f"model={model}", setting, "model.num_layers=2", "model.dropout=0.2"
    plain = run(harness.experiment(*case, "trainer.max_steps=2"), tmp_path / "plain")
    with caplog.at_level("INFO", "seqexp"):
        again = run(harness.experiment(*case, "trainer.max_steps=2", CHECKPOINTED), tmp_path)
    assert again["weights_sha256"] == plain["weights_sha256"]
    assert "checkpoint_activations is unused" not in caplog.text


def test_a_model_without_blocks_says_so(tmp_path, caplog):
    with caplog.at_level("INFO", "seqexp"):
        run(harness.experiment("tidigits", "trainer.max_steps=1", CHECKPOINTED), tmp_path)
    assert "trainer.checkpoint_activations is unused" in caplog.text


def test_a_deep_model_needs_far_less_memory():
    model = Hybrid(8, 32, num_layers=12, mixers=["mingru", "mamba2", "deltanet", "attention"])
    x, lengths = torch.randn(4, 256, 8), torch.full((4,), 256)

    def step():
        model(x, lengths)[0].sum().backward()

    step()
    plain = peak_tensor_bytes(step, x.device)
    assert checkpoint_blocks(model) == 12
    assert peak_tensor_bytes(step, x.device) < plain / 3


def test_a_subclass_may_change_its_layers_after_they_are_built():
    class Shared(Transformer):
        def __init__(self):
            super().__init__(4, 8, num_layers=1)
            self.layers, self.context = torch.nn.ModuleList([self.layers[0]] * 3), 3

    model, x, lengths = Shared(), torch.randn(1, 8, 4), torch.tensor([4])
    second = model(x[:, 4:], lengths, model(x[:, :4], lengths)[2])[0]
    torch.testing.assert_close(second, model(x, 2 * lengths)[0][:, 4:])
