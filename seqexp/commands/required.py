"""The keys that an experiment leaves to its user, by `???`.

OmegaConf lets any earlier value stand in for `???`, even null. A recipe for a real corpus would
thus train on the stand-in.
"""

from collections.abc import Iterator
from pathlib import Path

import yaml
from hydra.conf import HydraConf

from seqexp.training.resume import flatten


def required_keys(hydra: HydraConf) -> list[str]:
    """Those that the command line does not give. It may give null, to mean the stand-in."""
    if (name := hydra.runtime.choices.get("experiment")) is None:
        return []
    sources = hydra.runtime.config_sources
    folders = [Path(source.path) / "experiment" for source in sources if source.schema == "file"]
    given = {override.lstrip("+").partition("=")[0] for override in hydra.overrides.task}
    return [key for key in _marked(name, folders) if key not in given]


def _marked(name: str, folders: list[Path]) -> Iterator[str]:
    files = (folder / f"{name.removesuffix('.yaml')}.yaml" for folder in folders)
    if file := next(filter(Path.is_file, files), None):
        content = yaml.safe_load(file.read_text(encoding="utf-8")) or {}
        yield from (key for key, value in flatten(content).items() if value == "???")
        for parent in content.get("defaults", []):
            if isinstance(parent, str):
                yield from _marked(parent, folders)
