"""Types for constructor arguments. The command line checks config values against them."""

from typing import Annotated

from annotated_types import Ge, Gt, Lt, Predicate

SIZES = ("batch_size", "max_tokens", "tokens_per_step")
"""The three ways to size a step."""

Count = Annotated[int, Gt(0)]
Natural = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Ge(0), Lt(1)]
SampleRate = Annotated[int, Ge(1000)]


def _is_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except LookupError:
        return False
    return True


Encoding = Annotated[str, Predicate(_is_encoding)]
