"""The settings and codecs of tables, arrays and events, and the record of a run's data."""

from seqexp.migrations.stored import StoredRun


def migrate(run: StoredRun) -> None:
    pass
