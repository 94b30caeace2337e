"""Arguments that several commands take."""

from argparse import ArgumentParser
from pathlib import Path


def config_parser(command: str, description: str) -> ArgumentParser:
    """For a command that composes a config as training does."""
    parser = ArgumentParser(f"seqexp {command}", description=description)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="as for training")
    parser.add_argument(
        "--config-dir", "-cd", type=Path, metavar="DIR", help="a folder of your own configs"
    )
    return parser


def run_parser(command: str, description: str) -> ArgumentParser:
    """For a command that opens a run."""
    parser = ArgumentParser(f"seqexp {command}", description=description)
    parser.add_argument("run", type=Path, metavar="RUN", help="a run directory")
    add_trust(parser)
    return parser


def add_trust(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trust", action="store_true", help="import code outside seqexp that the run names"
    )
