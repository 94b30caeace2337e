"""Go on with a run, from its last checkpoint."""

from argparse import Namespace
from pathlib import Path

from seqexp.config import saved
from seqexp.config.jobs import train
from seqexp.runs.code import modules_for
from seqexp.utils.console import INTERRUPTED


def main(options: Namespace) -> int:
    named = next(word for word in options.overrides if word.startswith("resume="))
    overrides = [word for word in options.overrides if word != named]
    path = Path(named.removeprefix("resume=")).expanduser().absolute()
    config = saved.reconfigure(saved.read_saved(path), overrides)
    if not options.trust:
        saved.refuse_foreign_code(path, config)
        saved.refuse_links(path)
        saved.refuse_stored_uri(path, config, overrides)
    with modules_for(path, options.code)():
        result = train(config, path, overrides, edited=options.code == "current")
    return INTERRUPTED if result["status"] == "interrupted" else 0
