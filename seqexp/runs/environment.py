"""What a run ran on."""

import hashlib
import inspect
import logging
import os
import platform
import subprocess
import sys
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from seqexp.data.cache import Data
from seqexp.runs.directory import RunDirectory
from seqexp.utils import cublas

log = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[1]
_DECISIVE = ("seqexp_sha256", "versions", "hardware", "threads", "processes")
_PACKAGES = ("seqexp", "torch", "numpy", "hydra-core", "omegaconf", "h5py", "pandas", "soundfile")


def describe_environment(
    overrides: list[str], parts: tuple[Any, ...], data: Data, device: torch.device, processes: int
) -> dict[str, Any]:
    """What `environment.json` holds for this start. Call it under the run's PyTorch settings.

    Args:
        parts: The classes that the config chose, whose files are hashed.
    """
    versions = {"python": platform.python_version(), **{name: _version(name) for name in _PACKAGES}}
    versions["cuda"] = torch.version.cuda
    if device.type == "cuda" and torch.backends.cudnn.version():
        versions["cudnn"] = str(torch.backends.cudnn.version())
    return {
        "command": sys.orig_argv,
        "overrides": overrides,
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions,
        "hardware": {
            "system": platform.platform(),
            "cpu": cpu_name(),
            "cores": os.cpu_count(),
            "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        },
        "switches": {
            "deterministic": ("off", "warn", "error")[torch.get_deterministic_debug_mode()],
            "tf32_matmul": torch.backends.cuda.matmul.allow_tf32,
            "tf32_cudnn": torch.backends.cudnn.allow_tf32,
            "cudnn_attention": torch.backends.cuda.cudnn_sdp_enabled(),
            "cublas_workspace": os.environ.get(cublas.VARIABLE),
        },
        "threads": torch.get_num_threads(),
        "processes": processes,
        "git": _git(),
        "seqexp_sha256": _seqexp_hash(),
        "own_code_sha256": _own_hashes(parts),
        "data_source": data.source,
        "data_grouped_by": data.grouped_by,
        "data_identity": data.identity,
        "data_fingerprint": data.fingerprint,
    }


def record_environment(directory: RunDirectory, now: dict[str, Any], resumed: bool) -> None:
    """The first start's description stays on top, and each later one joins `resumed`."""
    first = directory.salvage_json(directory.environment) if resumed else {}
    if not first:
        directory.write_json(directory.environment, now)
        return
    resumes = first.get("resumed", [])
    last = resumes[-1] if resumes else first
    changed = [key.removesuffix("_sha256") for key in _DECISIVE if _differ(last.get(key), now[key])]
    if changed:
        log.warning(
            "Changed since this run last trained: %s. Its weights may differ from an "
            "uninterrupted run's.",
            ", ".join(changed),
        )
    directory.write_json(directory.environment, first | {"resumed": [*resumes, now]})


def _differ(then: Any, now: Any) -> bool:
    """An entry that only one of them recorded is not a change."""
    if isinstance(then, dict):
        return any(then[name] != now[name] for name in then.keys() & now.keys())
    return then != now


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


@cache
def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _git() -> dict[str, Any] | None:
    """The working directory's commit, and whether tracked files differ from it."""

    def ask(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
        return subprocess.check_output(command, stderr=subprocess.DEVNULL, timeout=10).decode()

    try:
        changes = ask("status", "--porcelain", "--untracked-files=no")
        return {"commit": ask("rev-parse", "HEAD").strip(), "dirty": bool(changes)}
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


@cache
def _seqexp_hash() -> str:
    return _hash(sorted(set(_PACKAGE.rglob("*.py")) - {_PACKAGE / "conf" / "__init__.py"}))


def _own_hashes(parts: tuple[Any, ...]) -> dict[str, str]:
    """A hash of the file of each component that is not seqexp's, by the component's full name."""
    files = {part: getattr(inspect.getmodule(part), "__file__", None) for part in parts}
    return {
        f"{part.__module__}.{part.__qualname__}": _hash([Path(file)])
        for part, file in files.items()
        if file and Path(file).is_file() and not Path(file).is_relative_to(_PACKAGE)
    }


def _hash(files: list[Path]) -> str:
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()
