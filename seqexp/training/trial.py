"""Running out of GPU memory in the first seconds, not in the tenth hour."""

import numpy as np
import torch

from seqexp.batching.plan import Plan, Rows
from seqexp.training.backward import TrainingPass


def largest_step(plan: Plan) -> Rows:
    """The step with the most positions or, under windows, the longest sequences entering."""
    if plan.windowed:
        longest = np.argsort(plan.lengths)[-plan.lanes :]
        return next(Rows.whole(longest, plan.lengths).windows(plan.window))
    return plan[int((plan.rows * plan.widths).argmax())]


def try_largest_step(run: TrainingPass) -> None:
    """Run it backwards with room set aside for the optimiser. The caller clears the gradient."""
    task = run.task
    buffers = [buffer.clone() for buffer in task.buffers()]
    moments = [torch.empty_like(p) for p in task.parameters() if p.requires_grad for _ in range(2)]
    for part in run.machine.parts(largest_step(run.plan)):
        run.backward(part)
    del moments
    for buffer, before in zip(task.buffers(), buffers, strict=True):
        buffer.copy_(before)
