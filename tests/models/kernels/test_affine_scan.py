from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

from seqexp.models.kernels.affine_scan import affine_scan

KINDS = pytest.mark.parametrize("side", [1, 2], ids=["factors", "matrices"])


def problem(count, side):
    torch.manual_seed(count)
    return torch.randn(count - 1, side, side).double() / 2, torch.randn(count, 2, 3).double()


@KINDS
@pytest.mark.parametrize("share", [0, 0.15, 0.5, 1])
def test_it_is_the_recurrence_at_every_length(share, side):
    for count in range(1, 36):
        transitions, added = problem(count, side)
        cuts = torch.rand(count - 1, 1, 1) < share
        states, run, longest = [added[0]], 0, 0
        for transition, addition, cut in zip(transitions, added[1:], cuts, strict=True):
            matrix = transition * torch.eye(2) if side == 1 else transition
            states.append(addition if cut else matrix @ states[-1] + addition)
            run = 0 if cut else run + 1
            longest = max(longest, run)
        found = affine_scan(transitions, added, cuts if share else None, longest)
        torch.testing.assert_close(found, torch.stack(states))


@KINDS
def test_it_has_derivatives_in_both_modes_and_of_the_second_order(side):
    inputs = [x.requires_grad_() for x in problem(7, side)]
    scan = partial(affine_scan, cuts=(torch.arange(6) == 4).view(6, 1, 1), longest=4)
    assert gradcheck(scan, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(scan, inputs, fast_mode=True)
