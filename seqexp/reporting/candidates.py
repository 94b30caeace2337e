"""The values that were tried for the keys that are picked on validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqexp.reporting.comparison import Arm, Comparison, valid_scores
from seqexp.reporting.jobs import Job, number
from seqexp.reporting.order import usual_rank
from seqexp.runs.trial import Trial

PICKED, STOPPED, FAILED = "picked", "stopped early", "failed"


@dataclass(frozen=True, eq=False)
class Candidate:
    """One setting of the selected keys: an arm under `--select`, or a trial of `tune=`.

    Attributes:
        valid: Each seed's monitored metric, which is NaN unless it trained to its end.
        early: A trial's best validation in the first stage, which took a `share` of the budget.
    """

    arm: Arm
    job: Job
    choice: str
    valid: list[float]
    early: float = np.nan
    share: float = np.nan

    @property
    def mean(self) -> float:
        return float(np.mean(self.valid))


def candidates(comparison: Comparison) -> dict[Arm, list[Candidate]]:
    """What each arm was picked from, in the order of the values, on the seeds that decided."""
    found, monitor = {}, comparison.monitor
    for arm, rivals in zip(comparison.arms, comparison.rivals, strict=True):
        if arm.trials and len(rivals) == 1:
            tried = [_of_trial(arm, job, job.trial, monitor) for job in arm.trials if job.trial]
        else:
            scores = valid_scores(rivals, monitor)
            tried = [Candidate(r, r.jobs[0], PICKED if r is arm else "", scores[r]) for r in rivals]
        keys = comparison.selected
        found[arm] = sorted(tried, key=lambda c: [usual_rank(c.job.settings.get(k)) for k in keys])
    return found


def first_stage(tried: Sequence[Candidate]) -> str:
    """How long the first stage of these trials was, such as "30% of training"."""
    shares = [c.share for c in tried if np.isfinite(c.early)] or [0]
    ends = dict.fromkeys(f"{share:.0%}" for share in (min(shares), max(shares)))
    return f"{' to '.join(ends)} of training"


def _of_trial(arm: Arm, job: Job, trial: Trial, monitor: str) -> Candidate:
    choices = {"stopped": STOPPED, "failed": FAILED}
    choice = PICKED if job in arm.jobs else choices.get(trial.outcome, "")
    valid, early = (trial.valid, trial.early) if trial.monitor == monitor else (None, None)
    return Candidate(arm, job, choice, [number(valid)], number(early), trial.share)
