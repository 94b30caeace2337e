"""`--help` and `--version`. Hydra's own take two seconds, and give Hydra's version."""

from argparse import ArgumentParser
from pathlib import Path
from textwrap import fill

import yaml

from seqexp.commands.config import GROUPS, conf_folder
from seqexp.commands.hydra_app import compose

_USAGE = """seqexp: experiments on variable-length sequences.

  python -m seqexp [-m] dataset=... batching=... model=... [key=value ...]
                                                 train, then test; -m sweeps over a,b,c
  python -m seqexp resume=RUN [key=value ...]    go on with a run
  python -m seqexp prepare dataset=...           build the cache and describe the data
  python -m seqexp plan dataset=...              compare strategies without training
  python -m seqexp evaluate RUN [key=value ...]  score a run's best checkpoint
  python -m seqexp predict RUN [FILE ...]        transcribe, score, classify or sample
  python -m seqexp report DIR                    tables and plots for a run or sweep
  python -m seqexp check dataset=... model=...   hold your own component to the promises

hydra.run.dir=DIR names a run's folder, and hydra.sweep.dir=DIR a sweep's. --config-dir DIR adds
your own configs. Each command has its own --help, and --hydra-help lists Hydra's other flags."""


def describe(arguments: list[str]) -> str:
    """The commands, the choices, and the keys under the choices among the arguments."""
    parser = ArgumentParser(add_help=False)
    parser.add_argument("--config-dir", "-cd", type=Path)
    options, rest = parser.parse_known_args(arguments)
    folders = [conf_folder(), *filter(None, [options.config_dir])]
    choices = []
    for group in (*GROUPS, "logger", "experiment"):
        names = sorted({file.stem for folder in folders for file in folder.glob(f"{group}/*.yaml")})
        choices.append(fill(f"{group}: {', '.join(names)}", 96, subsequent_indent="    "))
    chosen = [word.split(",")[0] for word in rest if word.partition("=")[0] in GROUPS]
    config = compose(chosen, options.config_dir)
    title = " ".join(f"{group}={name}" for group, name in config.pop("choices").items())
    keys = yaml.safe_dump(config, sort_keys=False, default_flow_style=None, width=96)
    meanings = f"The files in {conf_folder()} say what each key means."
    return "\n".join(
        [_USAGE, "\n== Choices ==\n", *choices, f"\n== Keys under {title} ==\n", keys, meanings]
    )


def installed_version() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return f"seqexp {version('seqexp')}"
    except PackageNotFoundError:
        return f"seqexp, not installed, in {conf_folder().parent}"
