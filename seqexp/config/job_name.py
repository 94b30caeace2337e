"""The name of a run's folder, by which a repeated sweep finds its jobs again."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from seqexp.config.folds import cross_validates
from seqexp.runs.resume import INCIDENTAL, STOPPING, flatten, is_under


def job_name(config: Mapping[str, Any]) -> str:
    """A short readable name, and a hash of all the settings that can change the result."""
    choices, flat = config["choices"], flatten(config)
    # A sweep may vary these, although a run may change them when it is resumed.
    varied = ["dataset.root", "trainer.accumulate", *STOPPING]
    varied += filter(flat.get, ["trainer.compile", "trainer.recompute_window", "trainer.memory"])
    settings = {k: v for k, v in flat.items() if k in varied or not is_under(k, INCIDENTAL)}
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()
    words = [choices["dataset"], choices["batching"], choices["model"], f"seed{config['seed']}"]
    if cross_validates(config["dataset"]):
        words.append(f"fold{flat.get('dataset.fold')}")
    return "-".join([*(re.sub(r"\W+", "_", word)[:24] for word in words), digest[:8]])
