"""List the runs in a folder."""

from argparse import Namespace

from tabulate import tabulate

from seqexp.metrics.definitions import show
from seqexp.reporting.formats import printable
from seqexp.reporting.jobs import Job, Run
from seqexp.reporting.loading import find_jobs

_HEADER = ("run", "status", "metric", "valid", "test", "settings")


def main(options: Namespace) -> int:
    jobs = find_jobs(options.folder)
    commands = [set(job.overrides) for job in jobs if job.overrides]
    shared = set.intersection(*commands) if len(commands) > 1 else set()
    rows = []
    for job in jobs:
        settings = " ".join(word for word in job.overrides if word not in shared)
        rows.append(list(map(printable, [job.name, job.status, *_figures(job), settings])))
    print(tabulate(rows, _HEADER, disable_numparse=True))
    return 0


def _figures(job: Job) -> list[str]:
    """The monitored metric, and its values on validation and on the test."""
    if isinstance(job, Run):
        name = job.result.monitor
        return [name, *(show(name, each.get(name)) for each in (job.result.valid, job.result.test))]
    if job.trial and job.trial.valid is not None:
        return [job.trial.monitor, show(job.trial.monitor, job.trial.valid), "-"]
    return ["-"] * 3
