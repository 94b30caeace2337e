"""`python -m seqexp`."""

import logging
import os
import sys
from importlib import import_module

from seqexp.commands.arguments import parse
from seqexp.errors import SeqexpError, alternatives
from seqexp.training.interruption import Interruption
from seqexp.utils.collector import end_importing
from seqexp.utils.console import FAILED, INTERRUPTED, start_logging

COMMANDS = ("prepare", "plan", "evaluate", "predict", "export", "report", "runs", "check")

log = logging.getLogger(__name__)


def main(arguments: list[str] | None = None) -> None:
    start_logging()
    try:
        with Interruption():
            sys.exit(_dispatch(sys.argv[1:] if arguments is None else arguments))
    except SeqexpError as error:
        log.error("%s", error)
        sys.exit(FAILED)
    except KeyboardInterrupt:
        log.error("Interrupted.")
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(FAILED)


def _dispatch(arguments: list[str]) -> int:
    command = "train"
    if arguments[:1] == ["help"]:
        arguments = ["--help"]
    elif arguments and arguments[0].isalpha():
        command, *arguments = arguments
    if command not in (*COMMANDS, "train"):
        from seqexp.config.settings import TOP_KEYS

        if command in TOP_KEYS:
            raise SeqexpError(f"{command} is a key. Write {command}=VALUE, with no spaces.")
        raise SeqexpError(f"There is no command {command}. {alternatives(command, COMMANDS)}")
    if command == "train" and any(argument.startswith("resume=") for argument in arguments):
        command = "resume"
    # Importing a command takes seconds, so its arguments are checked first. Hydra parses train's.
    options = arguments if command == "train" else parse(command, arguments)
    module = import_module(f"seqexp.commands.{command}")
    if command != "train":  # Training does so itself, once it has loaded PyTorch.
        end_importing()
    return module.main(options)
