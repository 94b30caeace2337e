"""Earlier runs were divided by their ids and groups alone, whichever sequences were equal."""

from seqexp.migrations.stored import StoredRun


def migrate(run: StoredRun) -> None:
    run.fill("dataset", {"allow_repeats": True})
    if run.checkpoint:
        run.checkpoint["data"]["assignment"] = None
