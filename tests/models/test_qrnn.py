import pytest
import torch

from seqexp.checks.backbone import check_backbone
from seqexp.models.qrnn import QRNN


@pytest.mark.parametrize("width", [1, 3, 20])
def test_any_width_keeps_the_promises(width):
    findings = check_backbone(lambda size: QRNN(size, hidden_size=4, width=width))
    assert [finding for finding in findings if not finding.holds] == []


def test_zoneout_leaves_a_cell_exactly_as_it_was():
    torch.manual_seed(0)
    model = QRNN(3, hidden_size=500, num_layers=1, zoneout=0.3)
    x, lengths, cell = torch.randn(8, 1, 3), torch.ones(8, dtype=int), torch.randn(8, 500)

    def moved():
        return model(x, lengths, [(torch.zeros(8, 1, 3), cell)])[2][0][1] - cell

    training, _, evaluation = moved(), model.eval(), moved()
    kept = training == 0
    assert kept.float().mean().item() == pytest.approx(0.3, abs=0.03)
    torch.testing.assert_close(0.7 * training[~kept], evaluation[~kept])
