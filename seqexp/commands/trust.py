"""What a run may not do to whoever opens it, unless they trust it."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from seqexp.commands.config import GROUPS, conf_folder
from seqexp.errors import SeqexpError, some


def refuse_foreign_code(path: Path, config: Mapping[str, Any]) -> None:
    """Looks at exactly the names that assembly imports. A `_target_` elsewhere is only data."""
    sections = [config[group] for group in (*GROUPS, "logger") if config.get(group) is not None]
    names = [str(section.get("_target_")) for section in sections]
    if foreign := [name for name in names if not is_built_in(name)]:
        raise SeqexpError(
            f"{path} names code that is not seqexp's own: {some(foreign)}. If you trust that code, "
            "allow it to be imported with --trust, or with trust=True in Python."
        )


def refuse_links(path: Path) -> None:
    """Training writes into a run's files, and a link would lead that to any file of the user's."""
    if links := [file.relative_to(path) for file in path.rglob("*") if file.is_symlink()]:
        raise SeqexpError(
            f"Resuming {path} would write through links: {some(links)}. If you trust where they "
            "lead, add --trust."
        )


def is_built_in(name: str) -> bool:
    """A prefix would not do: `seqexp.a.b.torch` leads through attributes into other packages."""
    return name in _built_in()


@cache
def _built_in() -> set[str]:
    texts = (file.read_text(encoding="utf-8") for file in conf_folder().glob("*/*.yaml"))
    return {name for text in texts for name in re.findall(r"_target_: (\S+)", text)}
