"""Types for constructor arguments. The command line checks config values against them."""

from typing import Annotated

from annotated_types import Ge, Gt, Lt, Predicate

AUTO = "auto"
"""The value of a setting that is left to the data."""

SIZES = ("batch_size", "max_tokens", "tokens_per_step")
"""The three ways to size a step."""

Count = Annotated[int, Gt(0)]
Natural = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Ge(0), Lt(1)]
SampleRate = Annotated[int, Ge(1000)]


def _is_encoding(setting: str) -> bool:
    """`NAME` or `NAME:ERRORS`, as in PYTHONIOENCODING."""
    name, _, errors = setting.partition(":")
    try:
        "".encode(name)
    except LookupError:
        return False
    return errors in ("", "strict", "replace", "ignore", "backslashreplace")


Encoding = Annotated[str, Predicate(_is_encoding)]
