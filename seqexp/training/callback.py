"""A user's code in the training loop, with state that is checkpointed."""

import copy
import io
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from seqexp.errors import SeqexpError
from seqexp.models.aux_losses import AUX_LOSS, AuxLosses, Logged, collecting
from seqexp.training.device import Machine
from seqexp.utils.randomness import derive


@dataclass(frozen=True)
class Training:
    """What a callback sees.

    Attributes:
        model: It has an `encoder`, a `backbone` and a `head`, unless it is a custom task.
        folder: The run's. Only the process of `rank` 0 should write there.
        step: The steps that have been taken, and `tokens` their real tokens.
        lr: The learning rate of the last step.
        refit: Whether this is the second training, on the training and validation data.
    """

    model: nn.Module
    folder: Path
    step: int
    tokens: int
    lr: float
    rank: int
    refit: bool


class Callback:
    """Every process has one, and a refit gets a new one. The constructor takes its config keys.

    The hooks run without gradients, and may call `seqexp.log_value`.
    """

    read_only: ClassVar[bool] = False
    """True declares that it changes no result, so that an edit to it leaves the run the same."""

    def on_start(self, run: Training) -> None:
        """When training starts or resumes. A resume then restores the weights and the state."""

    def before_step(self, run: Training) -> None:
        """Before the forward pass."""

    def after_step(self, run: Training) -> None:
        """After the update. Each parameter's `grad` is the step's whole gradient, as clipped."""

    def on_validation(self, run: Training, metrics: Mapping[str, Any]) -> None:
        """After a scheduled validation, with its loss and metrics."""

    def close(self) -> None:
        """When training ends, stops or fails."""

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values. By default it is every attribute."""
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class Callbacks:
    """A trainer's callbacks, called so that a resumed run repeats what they do."""

    def __init__(
        self, makers: Mapping[str, Callable[[], Callback]], machine: Machine, seed: int
    ) -> None:
        self._makers, self._machine, self._seed = makers, machine, seed
        self._callbacks: dict[str, Callback] = {}
        self._gradients: list[tuple[Tensor, Tensor | None]] = []

    @contextmanager
    def started(self, run: Training, shares: list[dict[str, Tensor]]) -> Iterator[None]:
        """`shares` has each process's `state_dict`, if the run resumes."""
        model, world = run.model, self._machine.world
        self._gradients = [(parameter, parameter.grad) for parameter in model.parameters()]
        self._machine.reseed(derive(self._seed, "callbacks"))
        self._callbacks = {name: make() for name, make in self._makers.items()}
        with ExitStack() as stack:
            for callback in self._callbacks.values():
                stack.callback(callback.close)
            weights = copy.deepcopy(model.state_dict()) if shares and self._callbacks else None
            self.call("on_start", run)
            if weights is not None:
                model.load_state_dict(weights)
                share = shares[world.rank if len(shares) == world.size else 0]
                for name, callback in self._callbacks.items():
                    callback.load_state_dict(self._unpacked(share[name]))
            del weights
            self.state_dict()  # A state that cannot be saved is refused before any step.
            yield

    def call(self, hook: str, run: Training, *arguments: Any) -> list[Logged]:
        """Returns the values that the callbacks logged."""
        if not self._callbacks:
            return []
        mode = run.model.training
        # All processes draw the same numbers, so their weights stay equal.
        self._machine.reseed(derive(self._seed, run.step, hook))
        with collecting() as logged, AuxLosses(), torch.no_grad():
            for callback in self._callbacks.values():
                getattr(callback, hook)(run, *arguments)
        if run.model.training != mode:
            run.model.train(mode)
        # `zero_grad` would cut the parameters off from the one vector of gradients.
        for parameter, gradient in self._gradients:
            parameter.grad = gradient
        return [entry for entry in logged if entry.name != AUX_LOSS]

    def state_dict(self) -> dict[str, Tensor]:
        """Each state as the bytes of a file, in which its tensors remember their devices."""
        packed = {}
        for name, callback in self._callbacks.items():
            state, file = callback.state_dict(), io.BytesIO()
            self._refuse_shared(name, state)
            try:
                torch.save(state, file)
                packed[name] = torch.frombuffer(bytearray(file.getbuffer()), dtype=torch.uint8)
                self._unpacked(packed[name])
            except (pickle.PickleError, TypeError, AttributeError) as error:
                kinds = ", ".join(f"{key} ({type(item).__name__})" for key, item in state.items())
                raise SeqexpError(
                    f"A checkpoint holds only tensors and plain values, and callbacks.{name} has "
                    f"{kinds}. Give it a state_dict method that leaves the others out."
                ) from error
        return packed

    def _refuse_shared(self, name: str, state: dict[str, Any]) -> None:
        """A resume would restore copies, which no longer follow the model."""
        if _storages(state) & _storages(self._gradients):
            raise SeqexpError(
                f"callbacks.{name} keeps the model's own weights or gradients. Keep a clone, or "
                "take them from run.model in each call."
            )

    def _unpacked(self, packed: Tensor) -> dict[str, Any]:
        def placed(storage: Any, place: str) -> Any:
            here = place if place == "cpu" else str(self._machine.device)
            return torch.serialization.default_restore_location(storage, here)

        return torch.load(io.BytesIO(packed.numpy().tobytes()), placed, weights_only=True)


def _storages(nested: Any) -> set[int]:
    tensors = (each for each in tree_leaves(nested) if isinstance(each, Tensor) and each.numel())
    return {each.untyped_storage().data_ptr() for each in tensors if not each.is_sparse}
