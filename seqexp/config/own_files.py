"""A user's config files win over built-in ones of the same name.

Hydra searches seqexp's folder first, so a new built-in model would otherwise replace a user's own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin

_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


class _Options(FileConfigSource):
    """A folder's options for groups. Its `config.yaml`, if it has one, is another program's."""

    @staticmethod
    def scheme() -> str:
        return "options"

    def is_config(self, config_path: str) -> bool:
        group, _, option = config_path.partition("/")
        return bool(option) and group != "hydra" and super().is_config(config_path)


class _OptionsFirst(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if folder := _folder.get():
            search_path.prepend("command-line", f"{_Options.scheme()}://{folder}")


@contextmanager
def searched_first(folder: Path | str | None) -> Iterator[None]:
    """Applies to any Hydra that is started within the block."""
    known = folder is not None and Path(folder).is_dir()
    if known:
        Plugins.instance().register(_Options)
        Plugins.instance().register(_OptionsFirst)
    token = _folder.set(Path(str(folder)).absolute() if known else None)
    try:
        yield
    finally:
        _folder.reset(token)
