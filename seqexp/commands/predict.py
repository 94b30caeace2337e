"""Transcribe, score, classify or sample with a run's best checkpoint. Prints JSON Lines or CSV."""

import logging
import re
from argparse import ArgumentParser
from collections.abc import Iterator
from pathlib import Path

from seqexp.commands.arguments import run_parser
from seqexp.data.io.files import open_text
from seqexp.errors import SeqexpError
from seqexp.utils.console import FAILED

log = logging.getLogger(__name__)

_SAMPLING = ("count", "seed", "temperature", "bias", "max_length", "out")


def _parser() -> ArgumentParser:
    parser = run_parser("predict", __doc__)
    add = parser.add_argument
    add("inputs", nargs="*", default=[], metavar="FILE", help="files or folders, and any key=value")
    add("--format", choices=("jsonl", "csv"), default="jsonl", help="of what is printed")
    add = parser.add_argument_group(
        "sampling, which is also what happens without a FILE"
    ).add_argument
    add("--sample", action="store_true", help="continue the files' lines, or their events")
    add("--text", action="append", default=[], help="a prompt; may be repeated")
    add("--count", type=int, default=1, help="samples for each prompt")
    add("--seed", type=int, default=0, help="the same seed gives the same samples")
    add("--temperature", type=float, default=1.0, help="for text: lower is more predictable")
    add("--bias", type=float, default=1.0, help="for handwriting: higher is neater")
    add("--max-length", type=int, help="the most tokens in a sample")
    add("--out", type=Path, default=Path("samples"), help="the folder for pictures")
    return parser


def main(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    overrides = [i for i in options.inputs if re.match(r"[\w.]+=", i) and not Path(i).exists()]
    files = [Path(i) for i in options.inputs if i not in overrides]

    from seqexp.library.model import open_trained
    from seqexp.runs.directory import to_json
    from seqexp.tasks.protocols import Sampling
    from seqexp.training.device import configured
    from seqexp.training.distributed import World
    from seqexp.training.prediction import (
        continues_sequences,
        predict,
        read_inputs,
        sample,
        sample_after,
    )

    trained = open_trained(options.run, overrides, options.trust)
    reader, strategy = trained.experiment.reader, trained.experiment.strategy
    failures, held = 0, []
    with configured(trained.experiment.trainer, World()) as machine:
        task = trained.task.to(machine.device)
        generative = getattr(task.objective, "generative", False)
        if options.sample or options.text or generative or not files:
            sampling = Sampling(
                options.seed,
                options.count,
                options.temperature,
                options.bias,
                options.max_length,
                options.out,
            )
            if continues_sequences(task) and files and not options.text:
                histories = read_inputs(reader, files)
                lines = sample_after(task, trained.codec, histories, sampling, machine)
            else:
                prompts = [(f"text:{n}", text) for n, text in enumerate(options.text, 1)]
                prompts += _lines(files, getattr(reader, "encoding", "utf-8-sig"))
                prompts = prompts if prompts or files else [("sample", "")]
                lines = sample(task, prompts, sampling, machine)
        elif given := [k for k in _SAMPLING if getattr(options, k) != parser.get_default(k)]:
            raise SeqexpError(
                f"--{given[0].replace('_', '-')} is for sampling. Add --sample, or leave it out. "
                "Predictions go to stdout, which > FILE saves."
            )
        else:
            lines = predict(task, trained.codec, read_inputs(reader, files), strategy, machine)
        for line in lines:
            if options.format == "csv":
                held.append(line)  # Any line may add a column to the header.
            else:
                print(to_json(line), flush=True)
            if "error" in line:
                failures += 1
                log.error("%s", line["error"])
    if options.format == "csv":
        from seqexp.reporting.predictions import prediction_sheet

        print(prediction_sheet(held), end="")
    return FAILED if failures else 0


def _lines(files: list[Path], encoding: str) -> Iterator[tuple[str, str]]:
    for path in files:
        with open_text(path, encoding) as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield f"{path}:{number}", line.strip()
