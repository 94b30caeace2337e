"""The settings and codecs of speech, text, documents and handwriting."""

from seqexp.migrations.stored import StoredRun


def migrate(run: StoredRun) -> None:
    pass
