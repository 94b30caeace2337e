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

from seqexp.errors import SeqexpError
from seqexp.migrations import FORMAT
from seqexp.runs.directory import DamagedFile, RunDirectory
from seqexp.utils.atomic import replacing

log = logging.getLogger(__name__)


class DamagedCheckpoint(SeqexpError):
    pass


class Checkpoints:
    """`best.pt` has the run's model. `last.pt`, and `previous.pt` before it, can be resumed."""

    def __init__(self, run: Path) -> None:
        self.folder = run
        self._directory = RunDirectory(run)
        self.best = run / "checkpoints" / "best.pt"
        self.last = run / "checkpoints" / "last.pt"
        self.previous = run / "checkpoints" / "previous.pt"
        self.initial = run / "checkpoints" / "initial.pt"
        self.of_refit = [run / "checkpoints" / "refit" / p.name for p in (self.previous, self.last)]

    def save(self, path: Path, content: Mapping[str, Any]) -> None:
        with replacing(path) as scratch:
            _write(scratch, content)

    def save_best(self, content: Mapping[str, Any], provisional: bool = False) -> None:
        """A provisional best carries the one that it displaces, for `withdraw_provisional`."""
        if provisional and self.best.exists():
            earlier = self.read(self.best)
            content = {**content, "displaced": earlier.get("displaced", earlier)}
        self.save(self.best, content)

    def withdraw_provisional(self) -> None:
        """As a run goes on, bring back what a provisional best or a refit displaced."""
        for path in self.of_refit:
            path.unlink(missing_ok=True)
        best = self.read(self.best) if self.best.exists() else {}
        displaced = first_stage(best).get("displaced", best.get("first_stage"))
        if displaced:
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
        return self.read(self.best)

    def load_last(self) -> dict[str, Any] | None:
        """The newest sound checkpoint, or None if the run has none yet."""
        if self.last.exists():
            try:
                return self.read(self.last)
            except DamagedCheckpoint:
                if not self.previous.exists():
                    raise
                log.warning("%s is damaged. Falling back to %s.", self.last, self.previous.name)
                content = self.read(self.previous)
                self.last.replace(self.last.with_suffix(".damaged"))
                return content
        return self.read(self.previous) if self.previous.exists() else None

    def upgrade(self) -> None:
        """Write the checkpoints in today's format. A damaged one is left as it is."""
        paths = self.best, self.last, self.previous, self.initial, *self.of_refit
        for path in filter(Path.exists, paths):
            with suppress(DamagedCheckpoint):
                self.save(path, self.read(path))

    def read(self, path: Path) -> dict[str, Any]:
        """The checkpoint in today's format."""
        content = _load(path)
        if content["format"] == FORMAT:
            return content
        if self._directory.config.exists() and not self._directory.is_outdated():
            self._directory.read_config()  # A damaged one is the likelier cause.
            raise SeqexpError(
                f"{path} has an earlier format than the run's config.yaml. Restore both from the "
                "same copy of the run."
            )
        result: dict[str, Any] = {}
        with suppress(DamagedFile):
            result = self._directory.read_stored(self._directory.result)
        self._directory.migrated(checkpoint=content, result=result)
        if "displaced" in content:
            self._directory.migrated(checkpoint=content["displaced"], result=result)
        return content


class RefitCheckpoints(Checkpoints):
    """A refit resumes from files of its own. Its `best.pt` carries that of the first stage."""

    def __init__(self, run: Path) -> None:
        super().__init__(run)
        self.previous, self.last = self.of_refit

    def withdraw_provisional(self) -> None:
        """Only the first stage can go on after its end."""


def first_stage(best: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint that validation chose, which has never trained on the validation split."""
    return dict(best.get("first_stage", best))


def _write(path: Path, content: Mapping[str, Any]) -> None:
    with path.open("wb") as file:
        try:
            torch.save({**content, "format": FORMAT}, file)
        except RuntimeError as error:
            # torch.save wraps the operating system's error, such as that of a full disk.
            if isinstance(error.__context__, OSError):
                raise error.__context__ from None
            raise


def _load(path: Path) -> dict[str, Any]:
    try:
        # torch.load does not look at the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            member = archive.testzip()
            if member is not None:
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


def weights_sha256(weights: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
