"""The constructors' defaults that differed from the files in `conf/`.

A run has these values if a user's own YAML file left the keys out.
"""

from typing import Any

from seqexp.migrations.stored import StoredRun

_SPEECH = {"compact": False, "lookahead": 0, "stride": 1}
_OPTIM = {"clip": None, "decay_weights_only": False}
_SERIES = {"split_by": "id", "fill_gaps": False, "own_scale": False}
_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "dataset": {
        "Arrays": _SERIES,
        "Documents": {"min_count": 1},
        "Speech": {**_SPEECH, "choose_unit": False, "mels": 40, "delay": 0},
        "Table": {**_SERIES, "missing": ["NA", "N/A", "#N/A", "NaN", "null"], "columns.known": []},
        "Tagged": {"lowercase": False},
        "Text": {"min_count": 1},
        "Tidigits": {**_SPEECH, "features": "logmel"},
    },
    "model": {
        "Conformer": {"expansion": 4},
        "CausalConformer": {"expansion": 4},
        "QRNN": {"zoneout": 0.0},
    },
    "optim": {
        "AdamW": {**_OPTIM, "betas": [0.9, 0.999], "weight_decay": 0.0, "warmup": 0.0, "eps": 1e-8},
        "SGD": {**_OPTIM, "momentum": 0.0},
    },
}


def migrate(run: StoredRun) -> None:
    run.fill("trainer", {"patience": None})
    if "optim" in run.config:
        run.fill("optim", {"final_lr": 0.0, "cooldown": 0.2})
    for section in _DEFAULTS:
        run.fill(section, earlier_defaults(section, run.class_of(section)))


def earlier_defaults(section: str, class_name: str) -> dict[str, Any]:
    """The defaults that a built-in class had, and that a user's subclass inherited from it."""
    return _DEFAULTS[section].get(class_name, {})
