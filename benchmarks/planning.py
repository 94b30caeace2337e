"""Planning an epoch of log-normal lengths at a budget of 8,000 tokens.

lhotse and SpeechBrain take part if they are installed. They get as many buckets as seqexp takes
by default, and lhotse also runs with its own default of 10.
"""

import importlib.util
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from unittest import mock

import numpy as np

import seqexp
from benchmarks.timing import Row, Setup
from seqexp.batching.plan import Plan
from seqexp.batching.statistics import repeated_mates
from seqexp.batching.strategy import Strategy
from seqexp.training.memory import resident_bytes

BUDGET, BUCKETS = 8000, 60
STRATEGIES = [
    seqexp.Padded(max_tokens=BUDGET),
    seqexp.Packed(max_tokens=BUDGET),
    seqexp.Bucketed(max_tokens=BUDGET),
    seqexp.Chunked(max_tokens=BUDGET, window=64),
    seqexp.Stateful(max_tokens=BUDGET, window=64),
]
Planner = Callable[[int], list[list[int]]]


def log_normal(count: int) -> np.ndarray:
    return np.random.default_rng(0).lognormal(5.3, 0.6, count).astype(int).clip(20, 2000)


def measure(setup: Setup) -> Iterator[Row]:
    lengths = log_normal(200_000)
    plans: dict[str, list[Plan]] = {}

    def timed(name: str, planner: Callable[[int], Plan | list[list[int]]], epoch: int) -> float:
        began, made = setup.clock(), planner(epoch)
        seconds = setup.clock() - began
        plans.setdefault(name, []).append(
            made if isinstance(made, Plan) else as_plan(lengths, made)
        )
        return seconds

    def as_lists(epoch: int) -> list[list[int]]:
        sampler = seqexp.BatchSampler(seqexp.Bucketed(max_tokens=BUDGET), lengths, seed=epoch)
        return list(sampler)

    planners = {
        "seqexp, the plan": partial(seqexp.Bucketed(max_tokens=BUDGET).plan, lengths, 0),
        "seqexp, and each batch as a list": as_lists,
        **dict(peers(lengths)),
    }
    figures = setup.in_turn({name: partial(timed, name, p) for name, p in planners.items()})
    for name, seconds in figures.items():
        one, other = plans[name][0], plans[name][-1]
        quality = f"{one.padding:.1%} padding, {repeated_mates(one, other):.2%} repeated mates"
        yield (
            name,
            f"{seconds:.3g} s, {quality}",
            f"{seconds / figures['seqexp, the plan']:.0f}x the time",
        )

    for strategy in STRATEGIES:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            seconds, peak = pool.apply(plan_ten_million, [strategy])
        name = f"10 million lengths, {type(strategy).__name__.lower()}"
        yield name, f"{seconds:.1f} s, {peak / 1e9:.2f} GB for the whole process", ""


def plan_ten_million(strategy: Strategy) -> tuple[float, int]:
    """Seconds up to the first step's rows, and the peak resident bytes."""
    lengths, began = log_normal(10_000_000), time.perf_counter()
    strategy.plan(lengths)[0]
    return time.perf_counter() - began, resident_bytes("VmHWM")


def as_plan(lengths: np.ndarray, batches: list[list[int]]) -> Plan:
    sizes = np.array([len(batch) for batch in batches])
    return Plan.of_batches(lengths, np.concatenate(batches), sizes, np.arange(len(sizes)))


def peers(lengths: np.ndarray) -> Iterator[tuple[str, Planner]]:
    if importlib.util.find_spec("lhotse"):
        from lhotse import CutSet, MonoCut
        from lhotse.dataset.sampling import DynamicBucketingSampler

        cuts = CutSet.from_cuts(
            MonoCut(str(i), 0, n / 100, 0) for i, n in enumerate(lengths.tolist())
        )

        def lhotse(buckets: int, epoch: int) -> list[list[int]]:
            sampler = DynamicBucketingSampler(
                cuts, max_duration=BUDGET / 100, num_buckets=buckets, shuffle=True
            )
            sampler.set_epoch(epoch)
            return [[int(cut.id) for cut in batch] for batch in sampler]

        yield from ((f"lhotse, {n} buckets", partial(lhotse, n)) for n in (10, BUCKETS))
    if importlib.util.find_spec("speechbrain"):
        sampler, listed = speechbrain_sampler().DynamicBatchSampler, lengths.tolist()
        yield (
            f"SpeechBrain, {BUCKETS} buckets",
            lambda epoch: list(sampler(listed, BUDGET, BUCKETS, lengths_list=listed, epoch=epoch)),
        )


def speechbrain_sampler() -> ModuleType:
    """Its sampler module alone. The package imports torchaudio, which not every PyTorch allows."""
    (folder,) = importlib.util.find_spec("speechbrain").submodule_search_locations
    spec = importlib.util.spec_from_file_location("sampler", f"{folder}/dataio/sampler.py")
    module, unused = importlib.util.module_from_spec(spec), ("dataio.dataset", "utils.logger")
    with mock.patch.dict(sys.modules, {f"speechbrain.{name}": mock.Mock() for name in unused}):
        spec.loader.exec_module(module)
    return module
