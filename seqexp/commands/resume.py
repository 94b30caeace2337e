"""Go on with a run, from its last checkpoint."""

from argparse import ArgumentParser
from pathlib import Path

from seqexp.commands.arguments import add_trust
from seqexp.utils.console import INTERRUPTED


def main(arguments: list[str]) -> int:
    parser = ArgumentParser(
        "seqexp", "%(prog)s resume=RUN [key=value ...] [--trust]", description=__doc__
    )
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="such as trainer.epochs=30"
    )
    add_trust(parser)
    options = parser.parse_intermixed_args(arguments)
    named = next(word for word in options.overrides if word.startswith("resume="))
    overrides = [word for word in options.overrides if word != named]
    path = Path(named.removeprefix("resume=")).expanduser().absolute()

    from seqexp.config.jobs import train
    from seqexp.config.saved import (
        read_saved,
        reconfigure,
        refuse_foreign_code,
        refuse_links,
        refuse_stored_uri,
    )

    config = reconfigure(read_saved(path), overrides)
    if not options.trust:
        refuse_foreign_code(path, config)
        refuse_links(path)
        refuse_stored_uri(path, config, overrides)
    result = train(config, path, overrides)
    return INTERRUPTED if result["status"] == "interrupted" else 0
