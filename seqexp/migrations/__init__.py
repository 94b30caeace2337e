"""The only code that knows an older stored format.

A migration turns the plain contents of a run's files into those of the next format, in memory. It
imports no live class, so that it means the same however the rest of seqexp changes. Three steps
depend on a user's classes, which only trusted code may import, so that code calls them:
`earlier_defaults`, `settle_head` and `name_optimiser_state`.
"""

from seqexp.migrations import format2, format3
from seqexp.migrations.format3.defaults import earlier_defaults
from seqexp.migrations.format3.tasks import settle_head
from seqexp.migrations.format3.training import name_optimiser_state
from seqexp.migrations.stored import KEPT_DEFAULTS, StoredRun

__all__ = [
    "FORMAT",
    "KEPT_DEFAULTS",
    "StoredRun",
    "earlier_defaults",
    "migrate",
    "name_optimiser_state",
    "settle_head",
]

FORMAT = 3
"""The format that seqexp writes. Each stored file records its own."""

_MIGRATIONS = {2: format2.migrate, 3: format3.migrate}


def migrate(run: StoredRun) -> None:
    """Bring the run's files to `FORMAT`, in place."""
    for version in range(run.config["format"] + 1, FORMAT + 1):
        # A resumed run can have files of several formats, of which its config's is the oldest.
        older = run.older_than(version)
        _MIGRATIONS[version](older)
        for content in older.files():
            if content:
                content["format"] = version
