"""Speed is not tested, but the fairness of a peer is."""

import torch

from benchmarks import recipe


def test_the_loop_that_does_not_pack_is_validated_without_reading_padding():
    model = recipe.Recogniser(3, 4, 0.1, 0.0, torch.device("cpu"), packs=False).eval()
    frames, lengths = torch.randn(2, 9, 3), torch.tensor([9, 2])
    alone = model(frames[1:, :2], lengths[1:])
    torch.testing.assert_close(model(frames, lengths)[:2, 1:], alone)
