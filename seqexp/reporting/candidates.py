"""The values that were tried for the keys that are picked on validation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.jobs import Job, number
from seqexp.reporting.order import usual_rank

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


def candidates(comparison: Comparison) -> dict[Arm, list[Candidate]]:
    """What each arm was picked from. A winner among trials is shown on their seed alone."""
    found: dict[Arm, list[Candidate]] = {}
    for arm, rivals in zip(comparison.arms, comparison.rivals, strict=True):
        if arm.trials and len(rivals) == 1:
            found[arm] = _trials(arm, comparison.selected)
            continue
        found[arm] = [
            Candidate(
                r, r.jobs[0], PICKED if r is arm else "", r.scores("valid", comparison.monitor)
            )
            for r in rivals
        ]
    return found


def first_stage(tried: Sequence[Candidate]) -> str:
    """How long the first stage of these trials was, such as "30% of training"."""
    shares = [c.share for c in tried if np.isfinite(c.early)] or [0]
    ends = dict.fromkeys(f"{share:.0%}" for share in (min(shares), max(shares)))
    return f"{' to '.join(ends)} of training"


def _trials(arm: Arm, keys: list[str]) -> list[Candidate]:
    found = []
    for job in sorted(arm.trials, key=lambda job: [usual_rank(job.settings.get(k)) for k in keys]):
        trial = job.trial
        assert trial is not None
        choices = {"stopped": STOPPED, "failed": FAILED, "undecided": "undecided"}
        choice = PICKED if job in arm.jobs else choices.get(trial.outcome, "")
        valid, early = number(trial.valid), number(trial.early)
        found.append(Candidate(arm, job, choice, [valid], early, trial.share))
    return found
