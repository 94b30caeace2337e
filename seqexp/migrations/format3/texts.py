"""Choices about labels and token files that are now asked, and were made without a question."""

from seqexp.migrations.stored import StoredRun

_LABELLED = ("Arrays", "Documents", "Pairs", "Speech", "Table")


def migrate(run: StoredRun) -> None:
    if run.class_of("dataset") in _LABELLED:
        run.fill("dataset", {"similar_labels": "keep"})
    elif "dataset" in run.config and not run.class_of("dataset"):
        # A user's reader may not take the key of the dataset whose file it was run with.
        run.keep(["dataset.similar_labels", "dataset.columns.group"])
    if run.class_of("dataset") == "Pairs":
        run.fill("dataset", {"columns.group": None})
        run.keep(["dataset.suggests.min_steps"])
    if run.class_of("dataset") in ("Documents", "Pairs"):
        run.keep(f"dataset.suggests.{key}" for key in ("filters", "bag_of_words", "bag_size"))
    if run.config.get("dataset", {}).get("token_dtype") == "uint16":
        run.keep(["dataset.token_dtype"])
