"""Transcribe, score, classify or sample with a run's best checkpoint."""

import logging
import re
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from seqexp.commands.arguments import SAMPLING
from seqexp.data.io.files import open_text
from seqexp.data.reader import Reader
from seqexp.errors import SeqexpError
from seqexp.library.trained import Trained
from seqexp.runs.directory import to_json
from seqexp.tasks.protocols import Sampling
from seqexp.training.prediction import Line, Predictor, read_inputs
from seqexp.utils.console import FAILED

log = logging.getLogger(__name__)


def main(options: Namespace) -> int:
    overrides = [i for i in options.inputs if re.match(r"[\w.]+=", i) and not Path(i).exists()]
    files = [Path(i) for i in options.inputs if i not in overrides]
    trained = Trained(options.run, overrides, options.trust, options.code)
    generative = getattr(trained.task.objective, "generative", False)
    answer = _samples if options.sample or options.text or generative or not files else _predictions

    code, held = 0, []
    with trained.predictor() as predictor:
        for line in answer(predictor, trained.experiment.reader, files, options):
            if options.format == "csv":
                held.append(line)  # Any line may add a column to the header.
            else:
                print(to_json(line), flush=True)
            if "error" in line:
                code = FAILED
                log.error("%s", line["error"])
    if options.format == "csv":
        from seqexp.reporting.predictions import prediction_sheet

        print(prediction_sheet(held), end="")
    return code


def _predictions(
    predictor: Predictor, reader: Reader, files: list[Path], options: Namespace
) -> Iterator[Line]:
    for key, default in SAMPLING.items():
        if getattr(options, key) != default:
            raise SeqexpError(
                f"--{key.replace('_', '-')} is for sampling. Add --sample, or leave it out. "
                "Predictions go to stdout, which > FILE saves."
            )
    return predictor.predict(read_inputs(reader, files))


def _samples(
    predictor: Predictor, reader: Reader, files: list[Path], options: Namespace
) -> Iterator[Line]:
    settings = {key: getattr(options, key) for key in SAMPLING if key != "out"}
    sampling = Sampling(**settings, folder=options.out)
    if predictor.continues_sequences and files and not options.text:
        return predictor.sample_after(read_inputs(reader, files), sampling)
    prompts = [(f"text:{number}", text) for number, text in enumerate(options.text, 1)]
    for path in files:
        with open_text(path, getattr(reader, "encoding", "utf-8-sig")) as file:
            lines = enumerate(map(str.strip, file), 1)
            prompts += [(f"{path}:{number}", line) for number, line in lines if line]
    return predictor.sample(prompts if prompts or files else [("sample", "")], sampling)
