"""The name of a run's folder, by which a repeated sweep finds its jobs again."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from seqexp.config.folds import cross_validates
from seqexp.runs.resume import INCIDENTAL, STOPPING, flatten, is_under

_NAMED = ("dataset", "batching", "model", "seed", "dataset.fold")


def job_name(config: Mapping[str, Any], label: str = "") -> str:
    """A short readable name, and a hash of all the settings that can change the result.

    Args:
        label: What stands before the seed. It has no part in telling jobs apart.
    """
    choices, flat = config["choices"], flatten(config)
    # A sweep may vary these, although a run may change them when it is resumed.
    varied = ["dataset.root", "trainer.accumulate", *STOPPING]
    varied += filter(flat.get, ["trainer.compile", "trainer.recompute_window", "trainer.memory"])
    settings = {k: v for k, v in flat.items() if k in varied or not is_under(k, INCIDENTAL)}
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    words = [choices["dataset"], choices["batching"], choices["model"], f"seed{config['seed']}"]
    if cross_validates(config["dataset"]):
        words.append(f"fold{flat.get('dataset.fold')}")
    words = [re.sub(r"\W+", "_", word)[:24] for word in words]
    words[3] = label + words[3]
    return "-".join([*words, digest[:8]])


def label_of(swept: Sequence[str]) -> str:
    """The overrides that a job's name does not have anyway: `lr_0.01-` for optim.lr=0.01."""
    label = ""
    for key, _, value in (word.lstrip("+").partition("=") for word in swept):
        if key not in _NAMED:
            # The end of a path tells most about it.
            text = re.sub(r"[^a-zA-Z0-9.+-]+", "_", value).strip("_")[-24:]
            label += re.sub(r"\W+", "_", key.rpartition(".")[2]) + f"_{text}-"
    return label if len(label) <= 100 else f"{label[:99]}-"
