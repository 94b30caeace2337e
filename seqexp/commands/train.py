"""Train, then test: one run, or a sweep. Also `--help`, for which Hydra would take two seconds."""

import logging
import re
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from textwrap import fill

import yaml

from seqexp.config.compose import compose, quoted, run_app
from seqexp.config.folds import EveryFold
from seqexp.config.jobs import job
from seqexp.config.outcomes import Outcomes
from seqexp.config.settings import GROUPS, OPTIONAL, conf_folder, first_line, given_keys
from seqexp.errors import SeqexpError
from seqexp.training.interruption import Interrupted
from seqexp.utils.console import FAILED, INTERRUPTED, leads

log = logging.getLogger(__name__)
_LAUNCHERS = ("submitit", "joblib")

_SUGGESTED = ("hidden_size", "num_layers", "dropout", "lr", "epochs", "tokens_per_step", "window")
_NO_DATASET = ("dataset=hawkes", *(f"dataset.suggests.{key}='by dataset'" for key in _SUGGESTED))
"""A config needs some dataset. This one suggests only those keys."""

_USAGE = """seqexp: experiments on variable-length sequences.

  python -m seqexp [-m] dataset=... batching=... model=... [key=value ...]
                                                 train, then test; -m sweeps over a,b,c
  python -m seqexp -m model=a,b optim.lr=x,y,z seed=0,1,2 tune=[optim.lr]
                                                 tune each arm on validation, then compare
  python -m seqexp resume=RUN [key=value ...]    go on with a run
  python -m seqexp prepare dataset=...           build the cache and describe the data
  python -m seqexp plan dataset=...              compare strategies without training
  python -m seqexp evaluate RUN [key=value ...]  score a run's best checkpoint
  python -m seqexp predict RUN [FILE ...]        transcribe, score, classify or sample
  python -m seqexp export RUN                    write safetensors, ONNX and their description
  python -m seqexp report DIR                    tables and plots for a run or sweep
  python -m seqexp runs DIR                      list runs, a line each
  python -m seqexp check dataset=... model=...   hold your own component to the promises

hydra.run.dir=DIR names a run's folder, and hydra.sweep.dir=DIR a sweep's. --config-dir DIR adds
your own configs. Each command has its own --help, and --hydra-help lists Hydra's other flags."""


def main(arguments: list[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(describe(arguments))
    elif "--version" in arguments:
        print(installed_version())
    else:
        with concluding():
            _run_or_sweep(arguments)
    return 0


def _run_or_sweep(arguments: list[str]) -> None:
    """`dataset.folds` without `dataset.fold` is a sweep, even if a config file sets it."""
    given = dict(word.lstrip("+").partition("=")[::2] for word in arguments)
    folds = given.get("dataset.folds", "")
    # With any of these, only the composed config tells: the key may be a user's reader's own.
    unsure = given.keys() & {"dataset.fold", "dataset._target_", "hydra.searchpath"}
    unsure |= {word for word in arguments if word.startswith("-")}
    if unsure or not (folds.isdecimal() and int(folds) > 1):
        with suppress(EveryFold):
            return run_app(job, arguments)
    # A comma in a path was no list of values, and must not become one.
    words = (re.sub(r"^hydra\.run\.dir=", "hydra.sweep.dir=", quoted(word)) for word in arguments)
    return run_app(job, ["-m", *words])


@contextmanager
def concluding() -> Iterator[None]:
    """If the block begins a sweep, end with its report, even if a signal or a job cuts it short."""
    code = 0
    try:
        yield
    except (Exception, Interrupted) as error:
        if Outcomes.current is None or not leads() or isinstance(error, SeqexpError):
            raise
        if isinstance(error, Interrupted):
            code = INTERRUPTED
            log.warning("Stopped by %s.", error)
        elif type(error).__module__.partition(".")[0] in _LAUNCHERS:
            code = FAILED
            log.error("The launcher lost a job. %s", first_line(error))
        else:
            raise
    finally:
        outcomes, Outcomes.current = Outcomes.current, None
        if outcomes is not None and leads():
            outcomes.close()
    if outcomes is not None and leads():
        raise SystemExit(_conclude(outcomes, code))


def _conclude(outcomes: Outcomes, code: int) -> int:
    """`code` is the exit code of a sweep that was cut short, and otherwise 0."""
    from seqexp.reporting.report import write_report

    folder = outcomes.sweep
    try:
        print(f"\n{write_report(folder)}")
    except SeqexpError as error:
        log.error("%s", error)
        return code or FAILED
    first: dict[str, str] = {}
    for outcome in outcomes.ended:
        twin = first.setdefault(outcome.folder, outcome.job)
        if twin != outcome.job and outcome.status != "failed":
            log.warning(
                "%s and %s share one run: they differ only in keys that a resume may change.",
                outcome.job,
                twin,
            )
    # A trial that fails has only lost.
    statuses = [o.status for o in outcomes.ended if not o.is_trial or o.status == "interrupted"]
    if code:
        log.warning("Repeat with hydra.sweep.dir=%s to finish the sweep.", folder)
        return code
    unfinished = len(statuses) - statuses.count("finished")
    if not unfinished:
        return 0
    advice = f"Repeat with hydra.sweep.dir={folder} to run just those."
    log.warning("%d of %d jobs did not finish. %s", unfinished, len(statuses), advice)
    return FAILED if "failed" in statuses else INTERRUPTED


def describe(arguments: list[str]) -> str:
    """The commands, the choices, and the keys under the choices among the arguments."""
    parser = ArgumentParser(add_help=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    options, rest = parser.parse_known_args(arguments)
    folders = [conf_folder(), *filter(None, [options.config_dir])]
    choices = []
    for group in (*GROUPS, *OPTIONAL, "experiment"):
        names = sorted({file.stem for folder in folders for file in folder.glob(f"{group}/*.yaml")})
        choices.append(fill(f"{group}: {', '.join(names)}", 96, subsequent_indent="    "))
    chosen = [word.split(",")[0] for word in rest if word.partition("=")[0] in (*GROUPS, "encoder")]
    named = given_keys(chosen)
    config = compose(chosen if "dataset" in named else [*_NO_DATASET, *chosen], options.config_dir)
    if "dataset" not in named:
        for group in {"dataset", "task", "encoder", "model"} - named:
            config.pop(group, None)
    title = " ".join(f"{g}={name}" for g, name in config.pop("choices").items() if g in config)
    keys = yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=96)
    meanings = f"The files in {conf_folder()} say what each key means."
    if "dataset" not in named:
        meanings += "\nAdd dataset=NAME for the keys of a dataset, and of its task and model."
    return "\n".join(
        [_USAGE, "\n== Choices ==\n", *choices, f"\n== Keys under {title} ==\n", keys, meanings]
    )


def installed_version() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return f"seqexp {version('seqexp')}"
    except PackageNotFoundError:
        return f"seqexp, not installed, in {conf_folder().parent}"
