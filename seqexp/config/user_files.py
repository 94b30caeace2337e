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
from hydra.plugins.config_source import ConfigResult
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

from seqexp.errors import SeqexpError

_folder: ContextVar[Path | None] = ContextVar("folder", default=None)


class _Options(FileConfigSource):
    """A folder's options for groups. Its `config.yaml`, if it has one, is another program's."""

    @staticmethod
    def scheme() -> str:
        return "options"

    def is_config(self, config_path: str) -> bool:
        group, _, option = config_path.partition("/")
        is_option = bool(option) and group != "hydra" and super().is_config(config_path)
        return is_option or self._hides(config_path)

    def load_config(self, config_path: str) -> ConfigResult:
        if self._hides(config_path):
            header = self._get_header_dict("# @package _global_")
            return ConfigResult(self.provider, self.full_path(), OmegaConf.create(), header)
        result = super().load_config(config_path)
        name = config_path.removesuffix(".yaml")
        if _extends_itself(Path("/", name), OmegaConf.to_container(result.config)):
            raise SeqexpError(
                f"{Path(self.path, name)}.yaml extends itself, since it takes the place of any "
                "built-in file of that name. Give it another name."
            )
        return result

    def _hides(self, config_path: str) -> bool:
        """What seqexp suggests for its dataset must not overwrite a user's of the same name."""
        group, _, option = config_path.partition("/")
        has = super().is_config
        dataset = option.rpartition("_")[0]
        return group == "suggested" and has(f"dataset/{dataset}") and not has(config_path)


def _extends_itself(name: Path, content: object) -> bool:
    defaults = content.get("defaults") if isinstance(content, dict) else None
    parents = (item.partition("@")[0] for item in defaults or () if isinstance(item, str))
    return any(name.parent / parent.removesuffix(".yaml") == name for parent in parents)


class _OptionsFirst(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        folder = _folder.get()
        if folder:
            search_path.prepend("command-line", f"{_Options.scheme()}://{folder}")


@contextmanager
def searched_first(folder: Path | str | None) -> Iterator[None]:
    """Have any Hydra that starts within the block search this folder first."""
    known = folder is not None and Path(folder).is_dir()
    if known:
        Plugins.instance().register(_Options)
        Plugins.instance().register(_OptionsFirst)
    token = _folder.set(Path(str(folder)).absolute() if known else None)
    try:
        yield
    finally:
        _folder.reset(token)
