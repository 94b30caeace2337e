"""Let paths and column names hold brackets, spaces and accents, which Hydra's grammar forbids."""

import re
from os.path import expanduser

from hydra.core.override_parser.types import Quote, QuotedString

_VERBATIM = re.compile(
    r"(init_from|task\.vectors|dataset\.root|dataset\.columns\.\w+|hydra\.(?:run|sweep)\.dir)=(.+)"
)
# The commas that separate a sweep's values are those outside square brackets.
_BETWEEN_CHOICES = re.compile(r",(?![^\[]*\])")


def quoted(argument: str, sweep: bool = False) -> str:
    match = _VERBATIM.fullmatch(argument)
    if not match or match[2] == "null" or match[2][0] in "'\"" or "${" in match[2]:
        return argument
    key, value = match.groups()
    if key.startswith("hydra."):
        # A shell leaves this tilde alone, and Hydra would make a folder of that name.
        return f"{key}={in_quotes(expanduser(value))}"  # noqa: PTH111
    values = _BETWEEN_CHOICES.split(value) if sweep else [value]
    return f"{key}=" + ",".join(v if v == "null" else in_quotes(v) for v in values)


def in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
