"""A run's best checkpoint, opened on any machine and without its training data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqexp.config.assembly import assemble
from seqexp.config.components import import_code
from seqexp.config.repeated import add_inherited_defaults
from seqexp.config.saved import read_saved, reconfigure, refuse_foreign_code
from seqexp.data.cache import Data, prepare
from seqexp.data.provenance import Provenance, reopen, warn_of_other_packages, with_validation
from seqexp.data.sources import Sources
from seqexp.errors import SeqexpError
from seqexp.library.declared_state import loses_state
from seqexp.runs.checkpoints import Checkpoints
from seqexp.runs.code import modules_for, require_same_code
from seqexp.runs.directory import RunDirectory
from seqexp.training.device import Machine, configured, find_device
from seqexp.training.distributed import World
from seqexp.training.evaluation import presented
from seqexp.training.experiment import InputSizes
from seqexp.training.prediction import Predictor
from seqexp.utils.declarations import is_users

_AFTER_EDIT = (
    "Add --code=stored to run that source, or --code=current to run the edited code on the old "
    'weights. In Python, they are code="stored" and code="current".'
)


class Trained:
    """What `Model` and the commands `evaluate` and `predict` work on.

    Attributes:
        task: The model with the best weights, in evaluation mode and on the chosen device.
        before_refit: If the run was refitted, the weights that validation chose.
    """

    def __init__(
        self, path: Path, overrides: Sequence[str] = (), trust: bool = False, code: str = "same"
    ) -> None:
        saved = read_saved(path)
        # These belong to the machine that trained it.
        saved["trainer"] |= {"device": "auto", "threads": None}
        saved.pop("logger", None)
        saved.pop("callbacks", None)
        config = reconfigure(saved, list(overrides))
        if not trust:
            refuse_foreign_code(path, config)
        changed = [k for k, v in config["dataset"].items() if v != saved["dataset"].get(k)]
        self._same_settings = set(changed) <= {"root"}
        self._given_root = any(override.startswith("dataset.root=") for override in overrides)
        self._modules = modules_for(path, code)
        with self._modules():
            if code != "current":
                _require_code_of(RunDirectory(path), config)
            self._open(path, config, changed)

    def _open(self, path: Path, config: dict[str, Any], changed: list[str]) -> None:
        if RunDirectory(path).is_outdated():
            add_inherited_defaults(config)
        self.experiment = assemble(config)
        checkpoint = Checkpoints(path).load_best()
        for key in changed:
            if key in checkpoint["codec"]:
                raise SeqexpError(
                    f"dataset.{key} is part of the trained model, so it cannot change."
                )
        self._provenance = Provenance(**checkpoint["data"])
        self._stored_codec = checkpoint["codec"]
        warn_of_other_packages(self.experiment.reader, self._provenance)
        self.codec = self.experiment.reader.codec_type(**self._stored_codec)
        self.experiment.reader.trained_codec = self.codec
        self._backbones: InputSizes = {}
        task = self.experiment.rebuild_task(self.codec, checkpoint, self._backbones)
        self.task = task.eval().to(find_device(self.experiment.trainer.device))
        self.before_refit = checkpoint.get("first_stage", {}).get("weights")

    def verify_state(self) -> None:
        """Before a stream or a sample: let the task carry state only if a user's backbones do."""
        with self.configured() as machine, machine.autocast():
            while self._backbones and self.task.carries_state:
                backbone, size = self._backbones.popitem()
                if is_users(type(backbone)) and loses_state(backbone, size, machine.device):
                    self.task.carries_state = False

    def data(self) -> Data:
        """The run's own data, wherever it lies now, or else new files under the run's codec."""
        reader = self.experiment.reader
        with self._modules():
            if self._given_root and Sources.of(reader).contents != self._provenance.source:
                data = prepare(reader, self.codec)
            else:
                data, now = reopen(
                    reader, self._stored_codec, self._provenance, self._same_settings
                )
                if self.before_refit:  # A test sequence may repeat one of the validation split.
                    test = with_validation(reader, data, now).splits["test"]
                    data = replace(data, splits=data.splits | {"test": test})
            return presented(data, self.task.objective)

    @contextmanager
    def configured(self, world: World | None = None) -> Iterator[Machine]:
        """The run's PyTorch settings, on the device where the task is now."""
        options, device = self.experiment.trainer, next(self.task.parameters()).device
        with self._modules(), configured(options, world or World(), device) as machine:
            yield machine

    @contextmanager
    def predictor(self) -> Iterator[Predictor]:
        with self.configured() as machine:
            strategy = self.experiment.strategy
            yield Predictor(self.task, self.codec, strategy, machine, self.verify_state)


def _require_code_of(directory: RunDirectory, config: dict[str, Any]) -> None:
    try:
        # The optimiser has no part in a trained model's outputs.
        code = import_code({**config, "optim": None})
    except SeqexpError as error:
        advice = " --code=stored runs the copy in the run." if directory.code.is_dir() else ""
        raise SeqexpError(f"{error}{advice}") from error
    require_same_code(directory, code, _AFTER_EDIT)
