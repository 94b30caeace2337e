"""From a vector to the log-probability of each label."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad


class Classes(nn.Module):
    """A softmax, which starts from the training split's shares."""

    def __init__(self, size: int, counts: Sequence[float]) -> None:
        super().__init__()
        self.logits = nn.Linear(size, len(counts))
        prior = torch.tensor(counts).log()
        self.logits.bias = nn.Parameter(prior - prior.mean())

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(x).log_softmax(dim=-1)


class Ordinal(nn.Module):
    """Proportional odds (McCullagh, 1980): P(label <= k) = sigmoid(threshold k - score).

    The thresholds start where a score of 0 gives the training split's shares.
    """

    def __init__(self, size: int, counts: Sequence[int]) -> None:
        super().__init__()
        self.score = nn.Linear(size, 1, bias=False)
        thresholds = (torch.tensor(counts).double().cumsum(0)[:-1] / sum(counts)).logit()
        self.first = nn.Parameter(thresholds[:1].float())
        self.log_gaps = nn.Parameter(thresholds.diff().log().float())
        # CUDA's cumsum is not deterministic, and a product with this matrix is.
        self.below: Tensor
        self.register_buffer("below", torch.ones(len(counts) - 1, len(counts) - 2).tril(-1), False)

    def forward(self, x: Tensor) -> Tensor:
        gaps = self.log_gaps.exp()
        margins = self.first + self.below @ gaps - self.score(x)
        # sigmoid(b) - sigmoid(a) = sigmoid(b) sigmoid(-a) (1 - exp(a - b)), which cannot cancel.
        return (
            pad(logsigmoid(margins), (0, 1))
            + pad(logsigmoid(-margins), (1, 0))
            + pad((-torch.expm1(-gaps)).log(), (1, 1))
        )
