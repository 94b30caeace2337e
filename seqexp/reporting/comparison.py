"""Finished runs, grouped into arms that were tested on the same sequences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import numpy as np

from seqexp.errors import SeqexpError, alternatives
from seqexp.metrics.definitions import badness, metric
from seqexp.reporting.folds import FOLD, pool_folds
from seqexp.reporting.intervals import Interval, Sample, over_seeds, resampled
from seqexp.reporting.jobs import CODE, Job, Run, number
from seqexp.reporting.keys import assignments, format_value, format_values, grouped, varied_keys
from seqexp.reporting.names import Names
from seqexp.reporting.order import sweep_order
from seqexp.reporting.paths import ShortPaths

_RECORDED = ("padding", "steps", "flops_per_token", "tokens_per_second", "train_seconds")
_MEMORY = ("peak_memory_bytes", "process_memory_bytes")
_HEADLINES = ("span_f1", "accuracy", "micro_f1", "rmse")
"""The metrics that papers quote for tasks whose checkpoints are picked by their loss."""


@dataclass(frozen=True, eq=False)
class Arm:
    """Runs that differ only in their seed. `keys` tell it from the other arms.

    One with the name of a `simple` baseline holds that model's figures on the same data.
    One that `tune=` picked has the `trials` that it was picked from, its own among them.
    """

    keys: list[str]
    jobs: list[Run]
    paths: ShortPaths
    names: Names
    trials: list[Job] = field(default_factory=list)
    simple: str = ""

    @property
    def settings(self) -> dict[str, Any]:
        return self.jobs[0].settings

    def shown_of(self, job: Job) -> dict[str, Any]:
        """A job's settings as a name gives them: renamed, and without absolute paths."""
        shown = self.paths.settings(job)
        return shown | {key: self.names(format_value(shown.get(key))) for key in self.keys}

    @cached_property
    def label(self) -> str:
        if self.simple:
            return self.names(f"baseline: {self.simple}")
        return self.own_name + self.marks if self.own_name else self.label_of(self.jobs[0])

    def label_of(self, job: Job) -> str:
        """The label that spells out the values of this job, such as a trial."""
        return self._joined(self.shown_of(job)) + self.marks

    @cached_property
    def own_name(self) -> str | None:
        """The user's name for the arm as a whole."""
        return self.names.find(self._joined(self.paths.settings(self.jobs[0])))

    def _joined(self, settings: Mapping[str, Any]) -> str:
        keys = [key for key in self.keys if key != CODE or CODE in self.settings]
        return " / ".join(format_values(settings, keys))

    @property
    def marks(self) -> str:
        """What sets its model or its evaluation apart, and is not among the keys."""
        run = self.jobs[0]
        unnamed = run.settings.get("task.shortcut") and "task.shortcut" not in self.keys
        shortcut = " (with shortcut)" if unnamed and not self.simple else ""
        joined = " (joined text)" if run.joined else ""
        reset = f" (state reset every {run.reset_every:,})" if run.reset_every else ""
        return shortcut + joined + reset

    @property
    def parameters(self) -> float:
        return float(np.mean([job.result.parameters for job in self.jobs]))

    @property
    def stale_gradients(self) -> bool:
        """Whether a run trained a loss over whole sequences on windows of them."""
        return any(run.result.stale_gradients for run in self.trainings)

    def can_resample(self, name: str) -> bool:
        return all(name in job.metrics and job.has_columns(name) for job in self.jobs)

    def scores(self, split: str, name: str) -> list[float]:
        """Each seed's value of a metric."""
        return [job.score(split, name) for job in self.jobs]

    def score(self, split: str, name: str) -> Interval:
        return over_seeds(self.scores(split, name))

    def on(self, test_set: str) -> "Arm":
        return replace(self, jobs=[job.test_sets[test_set] for job in self.jobs])

    @property
    def trainings(self) -> list[Run]:
        return [run for job in self.jobs for run in job.trainings]

    @cached_property
    def simple_baselines(self) -> list["Arm"]:
        """The simple baselines that every seed has, each as an arm."""
        names = [n for n in self.jobs[0].baselines if all(n in j.baselines for j in self.jobs)]
        return [replace(self, jobs=[j.baselines[n] for j in self.jobs], simple=n) for n in names]

    def best_baseline(self, name: str) -> "Arm | None":
        """The simple baseline that is hardest to beat at this metric, if that has a direction."""
        if metric(name).higher_is_better is None:
            return None
        known = [b for b in self.simple_baselines if np.isfinite(b.score("test", name).mean)]
        return min(known, key=lambda b: badness(name, b.score("test", name).mean), default=None)


@dataclass(frozen=True)
class Comparison:
    """The arms of one test set.

    Attributes:
        data_keys: They tell it from the other comparisons, as `keys` tell its arms apart.
        candidates: Every arm. `arms` are those left once the `selected` keys are picked.
        repeats: Runs that are left out, since a later one has the same settings and seed.
        test_set: Its name, if this is one of another comparison's `test_sets`.
    """

    data_keys: list[str]
    keys: list[str]
    selected: list[str]
    candidates: list[Arm]
    repeats: list[Run]
    test_set: str = ""

    @property
    def title(self) -> str:
        arm = self.candidates[0]
        return assignments(arm.paths.settings(arm.jobs[0]), self.data_keys)

    @property
    def varied(self) -> str:
        """The heading of the arms' labels."""
        names = self.candidates[0].names
        return names.find(" / ".join(self.keys)) or " / ".join(map(names, self.keys))

    @property
    def data(self) -> str:
        """What the runs trained on, for a caption."""
        return "; ".join(dict.fromkeys(map(self.arms[0].paths.data, self.jobs)))

    @cached_property
    def monitor(self) -> str:
        """The metric that picked the runs' checkpoints, or the loss if they differ in that."""
        monitors = {job.result.monitor for arm in self.candidates for job in arm.jobs}
        return monitors.pop() if len(monitors) == 1 else "loss"

    @cached_property
    def rivals(self) -> list[list[Arm]]:
        """The candidates, in groups that differ only in the selected keys."""
        rest = [key for key in self.keys if key not in self.selected]
        return grouped(self.candidates, lambda arm: format_values(arm.settings, rest))

    @cached_property
    def arms(self) -> list[Arm]:
        def picked(rivals: list[Arm]) -> Arm:
            scores = {name: valid_scores(rivals, name) for name in (self.monitor, "loss")}
            return min(rivals, key=lambda arm: [badness(n, fmean(scores[n][arm])) for n in scores])

        return list(map(picked, self.rivals))

    @property
    def jobs(self) -> list[Run]:
        return [job for arm in self.arms for job in arm.jobs]

    @property
    def trainings(self) -> list[Run]:
        return [run for arm in self.arms for run in arm.trainings]

    @property
    def folds(self) -> list[Run]:
        """The first run's folds, if the runs are cross-validations. All have the same."""
        return self.candidates[0].jobs[0].folds

    @cached_property
    def sample(self) -> Sample:
        """What the bootstrap draws. One run that names the groups is enough for all the arms."""
        job = max(self.jobs, key=lambda job: len(set(job.groups)))
        return Sample.of(job.groups, job.environment.data_grouped_by or "group")

    def bootstrap(self, wanted: Sequence[tuple[str, Arm]]) -> dict[tuple[str, Arm], np.ndarray]:
        """(RESAMPLES,) means over the seeds, for each metric and arm, all from the same draws."""
        needed = dict.fromkeys((name, job) for name, arm in wanted for job in arm.jobs)
        each = resampled([(name, job.outputs) for name, job in needed], self.sample.groups)
        draws = dict(zip(needed, each, strict=True))
        return {(n, arm): np.mean([draws[n, job] for job in arm.jobs], axis=0) for n, arm in wanted}

    @cached_property
    def simple_baselines(self) -> list[Arm]:
        """The arms' simple baselines, each once unless the arms' settings change its figures."""
        every = [baseline for arm in self.arms for baseline in arm.simple_baselines]
        figures = [{"": each.simple, **each.jobs[0].result.test}.items() for each in every]
        # One task may score the same baseline in fewer metrics than another does.
        return [
            baseline
            for index, (baseline, its) in enumerate(zip(every, figures, strict=True))
            if its not in figures[:index] and not any(its < other for other in figures)
        ]

    @cached_property
    def test_sets(self) -> list["Comparison"]:
        """Where the test split is made of several sets, the same arms on each of them."""
        return [
            replace(self, candidates=[arm.on(name) for arm in self.candidates], test_set=name)
            for name in self.jobs[0].test_sets
        ]

    @property
    def metrics(self) -> list[str]:
        """The metrics' names: the monitored one first, and a metric's parts straight after it."""
        names = dict.fromkeys([self.monitor, *(m for j in self.jobs for m in j.metrics)])
        return [name for kin in grouped(names, lambda n: metric(n).part_of or n) for name in kin]

    @property
    def main_metrics(self) -> list[str]:
        """The monitored metric. If that is the loss, the task's best-known metric follows it."""
        headlines = [name for name in _HEADLINES if name in self.metrics and self.monitor == "loss"]
        return [self.monitor, *headlines[:1]]

    @cached_property
    def goal(self) -> float:
        """The best validation figure that every run reached, or NaN if none is known to be best."""
        if metric(self.monitor).higher_is_better is None:
            return np.nan
        curves = [[x[self.monitor] for x in j.curve("valid", self.monitor)] for j in self.trainings]
        key = partial(badness, self.monitor)
        return max((min(curve, key=key) for curve in curves if curve), key=key, default=np.nan)

    def costs(self, job: Run) -> dict[str, float]:
        """What a run cost, with NaN for what is unknown. A cross-validation has its mean fold's."""
        if job.folds:
            each = [self.costs(fold) for fold in job.folds]
            return {name: float(np.mean([costs[name] for costs in each])) for name in each[0]}
        limit = badness(self.monitor, self.goal)
        curve = job.curve("valid", self.monitor) if np.isfinite(self.goal) else []
        reached = next((x for x in curve if badness(self.monitor, x[self.monitor]) <= limit), {})
        return {
            **{name: number(getattr(job.result, name)) for name in _RECORDED + _MEMORY},
            "tokens_per_step": job.result.tokens / (job.result.steps or np.nan),
            "refit_seconds": number(job.result.refit.get("train_seconds")),
            "seconds_to_goal": number(reached.get("seconds")),
            "steps_to_goal": number(reached.get("step")),
        }

    def cost(self, arm: Arm, name: str) -> Interval:
        return over_seeds([self.costs(job)[name] for job in arm.jobs])


def valid_scores(rivals: Sequence[Arm], name: str) -> dict[Arm, list[float]]:
    """Each rival's figures on the seeds that all have, lest one lucky seed beat a mean of many."""
    shared = set.intersection(*({job.seed for job in arm.jobs} for arm in rivals))
    return {
        arm: [job.score("valid", name) for job in arm.jobs if job.seed in shared or not shared]
        for arm in rivals
    }


def compare(
    jobs: Sequence[Job], select: Sequence[str] = (), names: Names | None = None
) -> list[Comparison]:
    """A comparison for each test set among the finished `jobs`."""
    jobs = pool_folds(jobs)
    finished = [job for job in jobs if isinstance(job, Run)]
    # A setting that was tried in vain still belongs to the sweep.
    every = varied_keys([job for job in jobs if job.settings])
    paths = ShortPaths.of(jobs)
    trials = [job for job in jobs if job.trial and job.settings]
    compared = partial(_comparison, every, select, paths, names or Names(), trials)
    comparisons = list(map(compared, grouped(finished, _test_set)))
    known = {*every, *(key for comparison in comparisons for key in comparison.keys)}
    for key in select:
        if key not in known:
            others = alternatives(key, known) if known else "Only the seed did, if anything."
            raise SeqexpError(f"--select {key}: that key did not vary in these runs. {others}")
    return sorted(comparisons, key=lambda comparison: comparison.title)


def _test_set(job: Run) -> tuple[Any, ...]:
    folds = [(fold.fold, len(fold.ids)) for fold in job.folds]
    return job.settings["dataset"], job.ids, *job.test_sets, *folds


def _comparison(
    every: list[str], select: Sequence[str], paths: ShortPaths, names: Names,
    trials: list[Job], jobs: list[Run],
) -> Comparison:  # fmt: skip
    tuned = dict.fromkeys(key for job in jobs if job.trial for key in job.trial.values)
    keys = [key for key in varied_keys(jobs) if key not in tuned]
    untuned = [key for key in every if key not in tuned]
    fixed = [key for key in untuned if key.startswith(("dataset.", CODE)) and key not in keys]
    if jobs[0].folds:
        fixed = [*(key for key in fixed if not key.startswith(FOLD)), "dataset.folds", FOLD]
    data_keys = ["dataset", *(key for key in fixed if key in jobs[0].settings)]
    # A lone arm is named by what else the sweep varied, or by its strategy.
    keys = keys or [key for key in untuned if not key.startswith("dataset")]
    keys = [*keys, *tuned] or ["batching"]
    arms, repeats = [], []
    for same in grouped(jobs, lambda job: (format_values(job.settings, keys), job.joined)):
        by_age = sorted(same, key=lambda job: job.environment.started)
        latest = {job.seed: job for job in by_age}
        repeats += [job for job in same if job is not latest[job.seed]]
        repeats += [fold for job in same for fold in job.repeats]
        its = format_values(same[0].settings, untuned)
        tried = [trial for trial in trials if format_values(trial.settings, untuned) == its]
        arms.append(Arm(keys, [latest[seed] for seed in sorted(latest)], paths, names, tried))
    order = sweep_order(jobs, keys)
    arms.sort(key=lambda arm: order(arm.jobs[0]))
    if names.new and len({arm.label for arm in arms}) < len(arms):
        raise SeqexpError("--rename gives two arms the same name. Give each a name of its own.")
    selected = [key for key in keys if key in select or key in tuned]
    return Comparison(data_keys, keys, selected, arms, repeats)
