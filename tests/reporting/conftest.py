from itertools import count

import numpy as np
import pytest

from seqexp.metrics.definitions import summarise
from seqexp.reporting import figures
from seqexp.runs.directory import RunDirectory, write_rows


def _config(settings):
    config = {
        "choices": {"dataset": "speech", "task": "ctc", "model": "lstm", "batching": "padded"},
        "seed": 0,
    }
    for key, value in settings.items():
        group, _, name = key.partition(".")
        if name:
            config.setdefault(group, {})[name] = value
        else:
            (config if key == "seed" else config["choices"])[key] = value
    return config


@pytest.fixture
def drawn(monkeypatch):
    """Each figure of a report by name, as Matplotlib holds it. Only its SVG is made."""
    render, found = figures.render, {}

    def watched(figure, name, description):
        found[name] = figure
        return render(figure, name, description)

    monkeypatch.setattr(figures, "render", watched)
    monkeypatch.setattr(figures, "_FORMATS", {"svg": figures._FORMATS["svg"]})
    return found


@pytest.fixture
def write_run(tmp_path):
    """Writes a finished run's files under `tmp_path`, with ten words to each test sequence."""
    numbers = count()

    def write(
        settings=None, errors=(1, 0, 2, 1) * 3, valid=(0.5, 0.2), outputs=None, monitor="wer",
        result=None, environment=None, name=None,
    ):  # fmt: skip
        directory = RunDirectory(tmp_path / (name or f"job{next(numbers):02}"))
        outputs = outputs or {"word_errors": errors, "words": [10] * len(errors)}
        size = len(next(iter(outputs.values())))
        outputs = {"id": [f"u{i}" for i in range(size)], "loss": np.ones(size)} | outputs
        outputs["targets"] = [10] * size
        directory.write_config(_config(settings or {}))
        write_rows(directory.outputs, outputs)
        (directory.path / "train.log").touch()
        for epoch, value in enumerate(valid, 1):
            place = {"step": 10 * epoch, "tokens": 1000 * epoch, "seconds": 2.0 * epoch}
            directory.append_metrics({"split": "train", **place, "loss": 1 / epoch, "targets": 9})
            directory.append_metrics({"split": "valid", **place, "loss": 0.1, monitor: value})
        recorded = {
            "status": "finished",
            "data": "/data/speech",
            "splits": {"test": {"sequences": size, "tokens": 99}},
            "monitor": monitor,
            "steps": 10 * len(valid),
            "tokens": 1000 * len(valid),
            "parameters": 1000,
            "padding": 0.25,
            "train_seconds": 2.0 * len(valid),
            "tokens_per_second": 500.0,
            "valid": {"loss": 0.1, monitor: valid[-1]},
            "test": summarise([monitor], outputs),
        }
        directory.write_json(directory.result, recorded | (result or {}))
        machine = {"hardware": {"cpu": "Z80", "gpu": None}, "threads": 2, "processes": 1}
        code = {"seqexp_sha256": "a"}
        directory.write_json(
            directory.environment,
            {**machine, "data_fingerprint": "aa", **code, **(environment or {})},
        )
        return directory

    return write
