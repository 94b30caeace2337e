import pytest
from torch import nn

import seqexp
from seqexp.training.run import run
from tests import harness


class Squares(seqexp.TokenTask):
    codec_type = seqexp.Codec

    def __init__(self, codec, backbone, **_):
        super().__init__()
        self.embedding, self.backbone = nn.Embedding(len(codec.symbols), 3), backbone(3)

    def forward(self, batch, state):
        return self.backbone(self.embedding(batch["inputs"]), batch.lengths, state)

    def loss(self, y, batch):
        return y.square().sum(dim=1)


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize(("model", "carries"), [("lstm", True), ("bilstm", False)])
def test_a_loaded_custom_task_carries_state_only_if_its_backbone_does(model, carries, tmp_path):
    task = f"task._target_={__name__}.Squares"
    run(harness.experiment("ptb", task, f"model={model}", "trainer.max_steps=1"), tmp_path)
    assert seqexp.load(tmp_path, trust=True).module.carries_state is carries
