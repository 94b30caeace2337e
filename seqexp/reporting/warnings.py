"""A report's warnings: what a reader must know before trusting a comparison."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from seqexp.errors import some
from seqexp.metrics.definitions import badness, metric
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.differences import Difference, judged
from seqexp.reporting.intervals import FEWEST_ROWS
from seqexp.reporting.keys import format_value, grouped, is_number
from seqexp.reporting.provenance import unequal_conditions

# Rows and widths come in whole numbers, so a wanted step or model size is met only roughly.
_TOLERANCE = 1.1
_LEAST_GAIN = 0.01
"""The least lead over a simple baseline that counts, as a share of the baseline's error."""


def stale_note(arms: Sequence[Arm]) -> str:
    """A sentence for anything that compares these arms, if some of them had stale gradients."""
    stale = [arm for arm in arms if arm.stale_gradients]
    if len(arms) < 2 or not stale:
        return ""
    strategies = list(dict.fromkeys(format_value(arm.settings.get("batching")) for arm in stale))
    if len(stale) == len(arms):
        who = "All arms"
    elif len(stale) == sum(format_value(a.settings.get("batching")) in strategies for a in arms):
        who = f"The {' and '.join(strategies)} {'arms' if len(stale) > 1 else 'arm'}"
    else:
        who = f"The arms [{', '.join(arm.label for arm in stale)}]"
    return f"{who} trained a whole-sequence loss in windows, on stale gradients."


def warnings_of(comparison: Comparison, from_simple: Sequence[Difference] = ()) -> Iterator[str]:
    """A comparison's warnings. `from_simple` are its differences from the simple baselines."""
    jobs = comparison.jobs
    if any(job.result.data.startswith("stand-in") for job in jobs):
        yield "The data is a built-in stand-in, so these are not results on a published corpus."
    if any(job.joined for job in jobs):
        yield (
            "Arms marked as joined text scored each line with the lines before it as context, "
            "which arms on separate lines never see. batching.join=false keeps lines apart."
        )
    if any(job.reset_every for job in jobs):
        yield (
            "Arms marked with a state reset were validated and tested in pieces of that many "
            "tokens, each from fresh state. trainer.eval_reset_every=null scores sequences whole."
        )
    note = stale_note(comparison.arms)
    if note:
        yield (
            f"{note} The loss is differentiated once, when a sequence begins, and the weights move "
            "on before its later windows use that gradient. A difference may come from that, and "
            "not from the batching or the truncation alone."
        )
    yield from _unequal_training(comparison)
    yield from _unequal_sizes(comparison)
    if len(comparison.arms) > 1 and 0 < len(jobs[0].ids) < FEWEST_ROWS:
        yield (
            f"There are only {len(jobs[0].ids)} test sequence(s), too few to show whether another "
            "test set would agree."
        )
    if comparison.sample.too_few and len(jobs[0].ids) >= FEWEST_ROWS:
        yield (
            f"The test sequences come from only {comparison.sample.too_few}, too few to resample. "
            "The bootstrap draws sequences, so its intervals say nothing of others."
        )
    yield from _pooling(comparison)
    yield from _unbeaten(comparison, from_simple)
    yield from _run_warnings(comparison)
    yield from unequal_conditions(comparison)
    yield from _seeds(comparison)
    yield from _tuning(comparison)


def _pooling(comparison: Comparison) -> Iterator[str]:
    folds, jobs = comparison.folds, comparison.jobs
    if not folds:
        return
    every = folds[0].settings["dataset.folds"]
    if len(folds) < every:
        yield (
            f"These figures are of fold(s) {some(str(fold.fold) for fold in folds)} of {every} "
            "alone. The others have not finished with the same files and command."
        )
    lacking = dict.fromkeys(n for job in jobs for n in job.metrics if not job.has_columns(n))
    if lacking:
        yield (
            f"The test outputs lack what is needed to pool {some(lacking, 8)}. The mean over the "
            "folds is given."
        )
    partly = dict.fromkeys(
        n for job in jobs for fold in job.folds for n in fold.baselines if n not in job.baselines
    )
    if partly:
        yield f"These baselines are left out, since only some folds have them: {some(partly)}."
    for job in jobs:
        if job.items and len({fold.items.positive for fold in job.folds if fold.items}) > 1:
            positive = job.items.positive
            pooled = "is a mean over the classes" if positive is None else f"takes {positive!r}"
            yield (
                "The folds differ in their positive class, so their AUPRCs do not compare. "
                f"The pooled one {pooled}. Set task.positive."
            )
            break
    if comparison.selected:
        yield (
            f"One {', '.join(comparison.selected)} is picked for all folds, and a fold validates "
            "on sequences that others test. That flatters the pooled figures a little."
        )


def _unbeaten(comparison: Comparison, from_simple: Sequence[Difference]) -> Iterator[str]:
    """Simple baselines that match or beat an arm's mean, or barely trail its monitored metric."""
    lost: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    level = defaultdict(list)
    gaps = {(gap.arm, gap.metric): gap for gap in from_simple}
    for arm, name in product(comparison.arms, judged(comparison)):
        best, gap = arm.best_baseline(name), gaps.get((arm, name))
        score = arm.score("test", name).mean
        if not (best and np.isfinite(score)) or (gap and gap.restates):
            continue
        base = best.score("test", name).mean
        room = abs(1 - base if metric(name).higher_is_better else base)
        by_chance = gap and gap.over_sequences.known and not gap.over_sequences.sign
        if badness(name, base) <= badness(name, score) or np.isclose(base, score, 1e-9, 0):
            lost[best.simple][arm.label].append(name)
        elif name == comparison.monitor and (by_chance or abs(score - base) < _LEAST_GAIN * room):
            level[best.simple].append(arm.label)
    for baseline, arms in lost.items():
        alike = grouped(arms.items(), lambda arm: tuple(arm[1]))
        each = ", and as ".join(
            f"[{some((label for label, _ in same), 4)}] in {', '.join(same[0][1])}"
            for same in alike
        )
        yield f'The baseline "{baseline}" is at least as good as {each}.'
    for baseline, labels in level.items():
        yield (
            f"The test {comparison.monitor} of [{some(labels, 4)}] sits at that of the baseline "
            f'"{baseline}": the lead is under {_LEAST_GAIN:.0%}, or its 95% interval over '
            f"{comparison.sample.unit}s includes zero."
        )


def _run_warnings(comparison: Comparison) -> Iterator[str]:
    """One example of each kind that the runs gave, except those that `_unbeaten` replaces."""
    given = [
        (arm.label, text)
        for arm in comparison.arms
        for run in arm.trainings
        for text in run.result.warnings
        if not any(f'"{name}"' in text for name in run.baselines)
    ]
    runs = len(comparison.trainings)
    for same in grouped(given, lambda pair: pair[1].partition(":")[0]):
        labels = some(dict.fromkeys(label for label, _ in same), 4)
        count = f"{len(same)} of {runs} runs [{labels}] gave a warning like this."
        example = same[0][1]
        yield f"{count} {example}" if runs > 1 else example


def _far_apart(values: Mapping[str, float]) -> str:
    """The least and the greatest of the arms' values, if they are too far apart."""
    least, most = min(values, key=values.__getitem__), max(values, key=values.__getitem__)
    ends = f"from {values[least]:,.0f} [{least}] to {values[most]:,.0f} [{most}]"
    return ends if values[most] > _TOLERANCE * values[least] else ""


def _unequal_sizes(comparison: Comparison) -> Iterator[str]:
    """Warn of unequal parameter counts, unless the arms asked for different ones."""
    asked = {arm: arm.settings.get("model.parameters") for arm in comparison.arms}
    swept = all(asked.values())
    for arms in grouped(asked, lambda arm: format_value(asked[arm]) if swept else ""):
        ends = _far_apart({arm.label: arm.parameters for arm in arms})
        if ends:
            fix = (
                "No width comes nearer to model.parameters, so change another size, such as "
                "model.num_layers."
                if swept
                else "Set model.parameters=N to give each the width that comes nearest to N, as in "
                f"model.parameters={arms[0].parameters:.0f}."
            )
            yield f"The arms differ by more than 10% in parameters, {ends}. {fix}"


def _unequal_training(comparison: Comparison) -> Iterator[str]:
    """An arm that is solved in one step has no updates to compare."""
    arms = [arm for arm in comparison.arms if any(job.result.steps > 1 for job in arm.jobs)]
    if not arms:
        return
    ends = _far_apart({arm.label: comparison.cost(arm, "tokens_per_step").mean for arm in arms})
    if ends:
        yield (
            f"The arms differ in tokens per step, {ends}, so they differ in the number and the "
            "noise of their updates too. Set batching.tokens_per_step to make them equal."
        )
    ends = _far_apart({a.label: float(np.mean([j.result.tokens for j in a.jobs])) for a in arms})
    if ends:
        yield (
            f"The arms differ in the tokens trained on, {ends}. Early stopping does that, unless "
            "trainer.patience=null."
        )


def _seeds(comparison: Comparison) -> Iterator[str]:
    seeds = {arm.label: [job.seed for job in arm.jobs] for arm in comparison.candidates}
    every = {seed for each in seeds.values() for seed in each}
    short = [f"{label} has {len(each)}" for label, each in seeds.items() if set(each) != every]
    if short:
        yield f"Not every arm has all {len(every)} seeds: {some(short)}."
    elif len(every) == 1 and len(seeds) > 1:
        yield "One seed cannot show how much reruns vary. Add seed=0,1,2 to the sweep."
    if comparison.repeats:
        names = some(job.name for job in comparison.repeats)
        yield f"Left out, since a later run has the same settings and seed: {names}."


def _tuning(comparison: Comparison) -> Iterator[str]:
    if "optim.lr" in comparison.keys and "optim.lr" not in comparison.selected:
        yield (
            "A learning rate picked by these test results would flatter them. "
            "`seqexp report DIR --select optim.lr` picks it on validation, as does a sweep with "
            "tune=[optim.lr]."
        )
    for key in comparison.selected:
        ends = []
        for arm, rivals in zip(comparison.arms, comparison.rivals, strict=True):
            tried = [job.settings.get(key, "") for r in rivals for job in (*r.jobs, *r.trials)]
            numeric = all(is_number(value) for value in tried)
            if numeric and arm.settings[key] in (min(tried), max(tried)):
                ends.append(f"[{arm.label}]")
        if ends:
            yield (
                f"The best {key} is the least or the greatest that was tried for {some(ends)}. "
                "A wider range may hold a better one."
            )
