"""The codec of tables and arrays, the groups of events, and the record of a run's data."""

from typing import Any

from seqexp.migrations.stored import StoredRun

_SERIES_FIELDS = {"numeric", "categorical", "gap_scale", "label_column", "labels", "tags"}


def migrate(run: StoredRun) -> None:
    if run.class_of("dataset") == "Events":
        run.fill("dataset", {"columns.group": False})
    elif run.config.get("choices", {}).get("dataset") == "events":
        run.keep(["dataset.columns.group"])
    if not run.checkpoint:
        return
    run.checkpoint["data"].setdefault("packages", {})
    run.checkpoint["data"] |= _splits(run.result)
    # A user's reader may have a built-in codec, so that is known by its fields.
    codec = run.checkpoint["codec"]
    if codec.keys() >= _SERIES_FIELDS:
        codec.setdefault("ids", False)
        codec |= {"known": [], "grid": None, "scales_each": False, "seasonal": []}
        codec["targets"] = [
            *_targets(codec.pop("labels"), "", codec["label_column"] or "label"),
            *_targets(codec.pop("tags"), "Token", codec["label_column"] or "tag"),
        ]


def _splits(result: dict[str, Any]) -> dict[str, list[str]]:
    """Only the result recorded them. It names the test sets once they have been scored."""
    held_out = result.get("held_out", {})
    # A fold replaces the files' splits, and its description says if they had any.
    if held_out.get("test", "").endswith("splits are merged"):
        held_out = {}
    scored = result.get("finished_before", result)
    return {"held_out": list(held_out), "test_sets": list(scored.get("test_sets", ()))}


def _targets(labels: dict[str, Any], prefix: str, name: str) -> list[dict[str, Any]]:
    """Format 2 kept the labels' classes and their scale in one record."""
    targets = []
    if labels["classes"]:
        match = "code" if labels.get("codes") else "value"
        fields = {"classes": labels["classes"], "counts": labels["counts"], "match": match}
        targets.append({"kind": f"{prefix}Class", "name": name, **fields})
    if labels["scale"]:
        mean, deviation = labels["scale"]
        fields = {"mean": mean, "deviation": deviation}
        targets.append({"kind": f"{prefix}Number", "name": name, **fields})
    return targets
