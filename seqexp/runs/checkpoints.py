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
    """`best.pt` has the run's model. `last.pt`, and `previous.pt` before it, can be resumed.

    A refit starts from `initial.pt`, and has checkpoints of its own to resume. Its `best.pt`
    carries that of the first stage.
    """

    def __init__(self, run: Path, folder: str = "checkpoints") -> None:
        self._directory = RunDirectory(run)
        self.best = run / folder / "best.pt"
        self.last = run / folder / "last.pt"
        self.previous = run / folder / "previous.pt"
        self.initial = run / folder / "initial.pt"

    @property
    def of_refit(self) -> "Checkpoints":
        return Checkpoints(self._directory.path, "checkpoints/refit")

    def save_initial(self, content: Mapping[str, Any]) -> None:
        with replacing(self.initial) as scratch:
            _write(scratch, content)

    def load_initial(self) -> dict[str, Any]:
        if not self.initial.exists():
            raise SeqexpError(f"There is no {self.initial}, which the refit needs. Restore it.")
        return self._read(self.initial)

    def forget_refit(self) -> None:
        """A refit follows from where the first stage ended, so it lapses if that goes on."""
        for path in (self.of_refit.previous, self.of_refit.last):
            path.unlink(missing_ok=True)

    def save_best(self, content: Mapping[str, Any], provisional: bool = False) -> None:
        """A provisional best carries the one that it displaces, for `withdraw_provisional`."""
        if provisional and self.best.exists():
            earlier = self._read(self.best)
            content = {**content, "displaced": earlier.get("displaced", earlier)}
        with replacing(self.best) as scratch:
            _write(scratch, content)

    def withdraw_provisional(self) -> None:
        """Bring back the best checkpoint that a provisional one or a refit displaced, if any."""
        best = self._read(self.best) if self.best.exists() else {}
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
        return self._read(self.best)

    def load_last(self) -> dict[str, Any] | None:
        """The newest sound checkpoint, or None if the run has none yet."""
        if self.last.exists():
            try:
                return self._read(self.last)
            except DamagedCheckpoint:
                if not self.previous.exists():
                    raise
                log.warning("%s is damaged. Falling back to %s.", self.last, self.previous.name)
                content = self._read(self.previous)
                self.last.replace(self.last.with_suffix(".damaged"))
                return content
        return self._read(self.previous) if self.previous.exists() else None

    def upgrade(self) -> None:
        """Write the checkpoints in today's format. A damaged one is left as it is."""
        refit = self.initial, self.of_refit.last, self.of_refit.previous
        for path in filter(Path.exists, (self.best, self.last, self.previous, *refit)):
            with suppress(DamagedCheckpoint), replacing(path) as scratch:
                _write(scratch, self._read(path))

    def _read(self, path: Path) -> dict[str, Any]:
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
