import pytest
import torch

from seqexp.tasks.heads.class_scoring import Softmax
from seqexp.tasks.heads.documents import Ordinal


@pytest.mark.parametrize("head", [Softmax, Ordinal])
@pytest.mark.parametrize("counts", [[1, 3], [5, 1, 2, 2]])
def test_a_head_starts_from_the_training_shares(head, counts):
    shares = torch.tensor([counts]) / sum(counts)
    torch.testing.assert_close(head(3, counts)(torch.zeros(1, 3)).exp(), shares)


def test_ordinal_probabilities_are_differences_of_sigmoids():
    head, x = Ordinal(1, [1, 1, 1, 1]), torch.tensor([[-2.0], [0.5], [500.0]])
    torch.nn.init.ones_(head.score.weight)
    log_p = head(x)
    expected = (torch.tensor([0, 0.25, 0.5, 0.75, 1]).logit() - x).sigmoid().diff()
    torch.testing.assert_close(log_p.exp(), expected)
    assert log_p.isfinite().all()
