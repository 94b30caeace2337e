"""Training an arm: the search for its learning rate, and then its other seeds."""

from dataclasses import dataclass
from pathlib import Path

import seqexp
from benchmarks.study.arms import PACKED, Arm, Corpus
from seqexp.metrics.definitions import metric
from seqexp.reporting.jobs import Run
from seqexp.reporting.loading import find_jobs

FIRST_RATE = 0.01
SEEDS = (0, 1, 2)


@dataclass(frozen=True)
class Study:
    """Runs that are finished are read again, and runs that were stopped are resumed."""

    data: Path
    out: Path

    def runs(self, corpus: Corpus, arm: Arm) -> list[Run]:
        rate = self.rate(corpus, arm.same_gradient_as or arm)
        return [self.run(corpus, arm, rate, seed) for seed in SEEDS]

    def rate(self, corpus: Corpus, arm: Arm) -> float:
        """Halve and double the rate until it beats both neighbours on the first seed."""

        def error(rate: float) -> tuple[float, float]:
            run = self.run(corpus, arm, rate, SEEDS[0])
            sign = -1 if metric(run.result.monitor).higher_is_better else 1
            return sign * run.score("valid", run.result.monitor), run.score("valid", "loss")

        rate = FIRST_RATE if arm == PACKED else self.rate(corpus, PACKED)
        while (best := min(rate, rate / 2, rate * 2, key=error)) != rate:
            rate = best
        return rate

    def run(self, corpus: Corpus, arm: Arm, rate: float, seed: int) -> Run:
        folder = self.out / corpus.name / arm.name / f"lr={rate:g}" / f"seed={seed}"
        jobs = find_jobs(folder) if folder.is_dir() else []
        if not (jobs and isinstance(jobs[0], Run)):
            overrides = [f"experiment=study_{corpus.name}", *arm.overrides.split()]
            overrides += [f"optim.lr={rate:g}", f"seed={seed}", "trainer.threads=1"]
            if corpus.root:
                overrides.append(f"dataset.root={self.data / corpus.root}")
            seqexp.fit(*overrides, run_dir=folder)
            jobs = find_jobs(folder)
        assert isinstance(jobs[0], Run)
        return jobs[0]
