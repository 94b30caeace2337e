"""`python -m seqexp`."""

import logging
import sys

from seqexp.commands import train
from seqexp.commands.console import FAILED, INTERRUPTED, start_logging
from seqexp.errors import SeqexpError

log = logging.getLogger(__name__)


def main(arguments: list[str] | None = None) -> None:
    start_logging()
    try:
        sys.exit(train.main(sys.argv[1:] if arguments is None else arguments))
    except SeqexpError as error:
        log.error("%s", error)
        sys.exit(FAILED)
    except KeyboardInterrupt:
        log.error("Interrupted.")
        sys.exit(INTERRUPTED)
