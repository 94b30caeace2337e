"""The arguments of each command but `train`. Nothing here is slow to import."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

SAMPLING: dict[str, Any] = {
    "count": 1,
    "seed": 0,
    "temperature": 1.0,
    "top_k": None,
    "top_p": 1.0,
    "stop": [],
    "bias": 1.0,
    "max_length": None,
    "out": Path("samples"),
}
"""The defaults of the options that only sampling has."""

_PICTURES = (".png", ".svg", ".pdf")


def parse(command: str, arguments: list[str]) -> Namespace:
    """The command's options. Those of `check` and `prepare` include their composed `config`."""
    parser = ArgumentParser(f"seqexp {command}")
    _COMMANDS[command](parser)
    options = parser.parse_intermixed_args(arguments)
    if command == "plan" and options.out and options.out.suffix.lower() not in _PICTURES:
        parser.error(f"--out {options.out} must end in one of {', '.join(_PICTURES)}")
    if command in ("check", "prepare"):
        from seqexp.config.compose import compose

        options.config = compose(options.overrides, options.config_dir)
    return options


def _prepare(parser: ArgumentParser) -> None:
    parser.description = "Build the cache and describe the data."
    _add_config(parser)


def _check(parser: ArgumentParser) -> None:
    parser.description = (
        "Hold a backbone, a task and a reader to the promises, and say which broke and by how much."
    )
    _add_config(parser)


def _plan(parser: ArgumentParser) -> None:
    parser.description = (
        "Measure and draw how batching strategies lay out the training data. batching= takes one "
        "strategy or several; without it, all five are compared."
    )
    _add_config(parser)
    out = f"the picture: {', '.join(_PICTURES)} (default: outputs/plan-DATASET.png)"
    parser.add_argument("--out", type=Path, metavar="FILE", help=out)


def _resume(parser: ArgumentParser) -> None:
    parser.description = "Go on with a run, from its last checkpoint."
    parser.prog = "seqexp"
    parser.usage = "%(prog)s resume=RUN [key=value ...] [--trust] [--code CODE]"
    _add_overrides(parser, "such as trainer.epochs=30")
    _add_trust(parser)


def _evaluate(parser: ArgumentParser) -> None:
    parser.description = "Score a run's best checkpoint, and print the result as JSON."
    _add_run(parser)
    _add_overrides(
        parser,
        "such as batching=stateful, trainer.eval_reset_every=N, or dataset.root=PATH for new "
        "labelled files",
    )
    add = parser.add_argument
    add("--split", default="test", help="train, valid, test (the default), or a test set's name")
    add("--outputs", type=Path, metavar="FILE", help="a row for each sequence: .jsonl or .csv")
    add("--by-length", action="store_true", help="add the figures by length and by position")


def _predict(parser: ArgumentParser) -> None:
    parser.description = (
        "Transcribe, score, classify or sample with a run's best checkpoint. Prints JSON Lines or "
        "CSV."
    )
    _add_run(parser)
    add = parser.add_argument
    add("inputs", nargs="*", default=[], metavar="FILE", help="files or folders, and any key=value")
    add("--format", choices=("jsonl", "csv"), default="jsonl", help="of what is printed")
    sampling = parser.add_argument_group("sampling, which is also what happens without a FILE")
    add = sampling.add_argument
    add("--sample", action="store_true", help="continue the files' lines, or their events")
    add("--text", action="append", default=[], help="a prompt; may be repeated")
    add("--count", type=int, help="samples for each prompt")
    add("--seed", type=int, help="the same seed gives the same samples")
    add("--temperature", type=float, help="for text: lower is more predictable, and 0 is greedy")
    add("--top-k", type=int, help="for text: draw from only so many of the likeliest tokens")
    add("--top-p", type=float, help="for text: draw from the likeliest tokens with this much mass")
    add("--stop", action="append", help="for text: end before this string; may be repeated")
    add("--bias", type=float, help="for handwriting: higher is neater")
    add("--max-length", type=int, help="the most tokens in a sample")
    add("--out", type=Path, help="the folder for pictures")
    parser.set_defaults(**SAMPLING)


def _export(parser: ArgumentParser) -> None:
    parser.description = (
        "Write a run's best checkpoint as model.safetensors and model.onnx, and what preprocessing "
        "and decoding need as model.json."
    )
    _add_run(parser)
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="default: RUN/export")
    parser.add_argument("--no-onnx", action="store_true", help="write only the other two files")


def _report(parser: ArgumentParser) -> None:
    parser.description = (
        "Compare the runs in a folder, and write a page, figures, and tables in CSV, Markdown and "
        "LaTeX."
    )
    baseline = "the arm from which differences are taken (default: the first in the sweep's list)"
    select = "pick each arm's value of this key on validation; may be repeated"
    columns = "the main table's columns, in order, such as accuracy,parameters,time"
    rename = "another name for an arm, a value or a heading, such as gru=GRU; may be repeated"
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a run, or a folder of runs")
    add("--baseline", metavar="KEY=VALUE", help=baseline)
    add("--select", metavar="KEY", action="append", default=[], help=select)
    add("--columns", metavar="A,B", help=columns)
    add("--rename", metavar="OLD=NEW", action="append", default=[], help=rename)
    add("--out", type=Path, metavar="FOLDER", help="default: DIR/report")


def _runs(parser: ArgumentParser) -> None:
    parser.description = "List the runs in a folder, a line each."
    where = "a run, or a folder with runs at any depth (default: outputs)"
    parser.add_argument(
        "folder", type=Path, nargs="?", default="outputs", metavar="DIR", help=where
    )


def _add_config(parser: ArgumentParser) -> None:
    _add_overrides(parser, "as for training")
    parser.add_argument(
        "--config-dir", "-cd", type=Path, metavar="DIR", help="a folder of your own configs"
    )


def _add_overrides(parser: ArgumentParser, examples: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=examples)


def _add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run directory")
    _add_trust(parser)


def _add_trust(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trust", action="store_true", help="import code outside seqexp that the run names"
    )
    code = (
        "same (the default) refuses your code if it has been edited since training, stored runs "
        "the run's copy of it, and current runs it as it is now"
    )
    parser.add_argument("--code", choices=("same", "stored", "current"), default="same", help=code)


_COMMANDS = {
    "prepare": _prepare,
    "plan": _plan,
    "evaluate": _evaluate,
    "predict": _predict,
    "export": _export,
    "report": _report,
    "runs": _runs,
    "check": _check,
    "resume": _resume,
}
