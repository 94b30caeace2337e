"""The only code that knows an older stored format.

A migration turns the plain contents of a run's files into those of the next format, in memory. It
imports no live class, so that it means the same however the rest of seqexp changes.
"""

from seqexp.migrations import format2, format3
from seqexp.migrations.format3.optimiser import name_optimiser_state
from seqexp.migrations.format3.tasks import settle_head
from seqexp.migrations.stored import StoredRun

__all__ = ["FORMAT", "StoredRun", "migrate", "name_optimiser_state", "settle_head"]

FORMAT = 3
"""The format that seqexp writes. Each stored file records its own."""

_MIGRATIONS = {2: format2.migrate, 3: format3.migrate}


def migrate(run: StoredRun) -> None:
    """Bring the run's files to `FORMAT`, in place."""
    for version in range(run.config["format"] + 1, FORMAT + 1):
        # A resumed run can have files of several formats, of which its config's is the oldest.
        older = run.older_than(version)
        _MIGRATIONS[version](older)
        for content in filter(None, older.files()):
            content["format"] = version
