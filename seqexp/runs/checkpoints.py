"""Checkpoint files. They hold tensors and plain values, so loading one runs no code."""

import hashlib
import logging
import pickle
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seqexp.atomic import replacing
from seqexp.data.provenance import Provenance
from seqexp.errors import SeqexpError
from seqexp.runs.directory import DamagedFile, RunDirectory

log = logging.getLogger(__name__)

FORMAT = 2


class DamagedCheckpoint(SeqexpError):
    pass


class Checkpoints:
    """`best.pt` has the best weights. `last.pt`, and `previous.pt` before it, can be resumed."""

    def __init__(self, run: Path) -> None:
        self.best, self.last, self.previous = (
            run / "checkpoints" / f"{name}.pt" for name in ("best", "last", "previous")
        )

    def save_best(self, content: Mapping[str, Any], provisional: bool = False) -> None:
        """A provisional best carries the one that it displaces, for `withdraw_provisional`."""
        if provisional and self.best.exists():
            earlier = _read(self.best)
            content = {**content, "displaced": earlier.get("displaced", earlier)}
        with replacing(self.best) as scratch:
            _write(scratch, content)

    def withdraw_provisional(self) -> None:
        if self.best.exists() and (displaced := _read(self.best).get("displaced")):
            self.save_best(displaced)

    def save_last(self, content: Mapping[str, Any]) -> None:
        with replacing(self.last) as scratch:
            _write(scratch, content)
            if self.last.exists():
                self.last.replace(self.previous)

    def load_best(self) -> dict[str, Any]:
        if not self.best.exists():
            raise SeqexpError(
                f"There is no {self.best}. It was removed, or the run has not reached its first "
                "validation."
            )
        return _read(self.best)

    def load_last(self) -> dict[str, Any] | None:
        """The newest sound checkpoint, or None if the run has none yet."""
        if self.last.exists():
            try:
                return _read(self.last)
            except DamagedCheckpoint:
                if not self.previous.exists():
                    raise
                log.warning("%s is damaged. Falling back to %s.", self.last, self.previous.name)
                content = _read(self.previous)
                self.last.replace(self.last.with_suffix(".damaged"))
                return content
        return _read(self.previous) if self.previous.exists() else None


def _write(path: Path, content: Mapping[str, Any]) -> None:
    with path.open("wb") as file:
        try:
            torch.save({"format": FORMAT, **content}, file)
        except RuntimeError as error:
            # torch.save wraps the operating system's error, such as that of a full disk.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def _read(path: Path) -> dict[str, Any]:
    try:
        # torch.load does not look at the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            if (member := archive.testzip()) is not None:
                raise zipfile.BadZipFile(f"{member} fails its checksum")
        content = torch.load(path, map_location="cpu", weights_only=True)
        version = content["format"]
    except pickle.UnpicklingError as error:
        raise DamagedCheckpoint(f"{path} holds more than tensors and plain values.") from error
    except Exception as error:  # A damaged archive can raise nearly anything.
        raise DamagedCheckpoint(f"{path} is damaged ({error}). Copy it again.") from error
    if version > FORMAT:
        raise SeqexpError(f"{path} has format {version}, from a later seqexp. Upgrade seqexp.")
    return content


def provenance(checkpoint: Mapping[str, Any], run: RunDirectory) -> Provenance:
    """The record of a checkpoint's data. Format 1 left part of it to the run's result."""
    if "data" in checkpoint:
        return Provenance(**checkpoint["data"])
    result: dict[str, Any] = {}
    with suppress(DamagedFile):
        result = run.read_json(run.result)
    sizes, notes = result.get("splits", {}), result.get("notes", {})
    return Provenance(checkpoint["source"], checkpoint["fingerprint"], sizes, notes)


def weights_sha256(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
