"""Buffers that each process moves by its own rows."""

import json

import pytest
import torch

from seqexp.models.backbone import real_tokens
from seqexp.models.lstm import LSTM
from seqexp.runs.checkpoints import Checkpoints
from tests import harness
from tests.contracts.test_scale import torchrun


class Centring(LSTM):
    """Its running mean, unlike a batch norm's, also changes the gradient."""

    def __init__(self, input_size, **sizes):
        super().__init__(input_size, **sizes)
        self.register_buffer("mean", torch.zeros(input_size))

    def forward(self, x, lengths, state=None):
        if self.training:
            self.mean.lerp_(x[real_tokens(x, lengths)].detach().mean(dim=0), 0.5)
        return super().forward(x - 5 * self.mean, lengths, state)


def arguments(*overrides):
    model = f"model._target_={__name__}.Centring"
    return harness.arguments("ptb", model, "trainer.validate_every=4", *overrides)


@pytest.mark.slow
def test_the_checkpoint_has_the_reported_loss_and_a_resume_is_exact(cli, tmp_path):
    torchrun(2, arguments("trainer.max_steps=8", "hydra.run.dir=whole"), tmp_path)
    whole = json.loads((tmp_path / "whole" / "result.json").read_text())
    reported = whole["valid"]["loss"]
    evaluated = cli("evaluate", "whole", "--trust", "--split=valid")
    assert evaluated.code == 0, evaluated.err
    alone = json.loads(evaluated.out)
    assert alone["loss"] == pytest.approx(reported, rel=1e-5)

    torchrun(2, arguments("trainer.max_steps=6", "hydra.run.dir=parts"), tmp_path)
    leader, other = Checkpoints(tmp_path / "parts").load_last()["buffers"]
    assert (list(leader), list(other)) == ([], ["backbone.mean"])
    torchrun(2, arguments("trainer.max_steps=8", "hydra.run.dir=parts"), tmp_path)
    resumed = json.loads((tmp_path / "parts" / "result.json").read_text())
    assert resumed["weights_sha256"] == whole["weights_sha256"]
