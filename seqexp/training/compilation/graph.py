"""A compiled function of rows, which are filled up to a fixed number."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from seqexp.errors import SeqexpError
from seqexp.models.aux_losses import AuxLosses
from seqexp.models.backbone import map_state
from seqexp.models.dropout import with_keys

log = logging.getLogger(__name__)


class Graph:
    """Its arguments and results are tensors with their rows first, in plain containers.

    Args:
        name: With a name, the function must trace as one graph. If it does not, the log says so,
            and calls return None for the caller to run it uncompiled.
    """

    def __init__(
        self, function: Callable[..., Any], options: dict[str, Any], name: str | None = None
    ) -> None:
        self._compiled = torch.compile(
            function, dynamic=False, options=options, fullgraph=bool(name)
        )
        self._name = name
        self._untraceable: set[int] = set()

    def __call__(self, real: int, count: int, *arguments: Any, **constants: Any) -> Any:
        """The result for `real` rows, from a graph for `count`. `constants` are not filled."""
        if count in self._untraceable:
            return None
        originals = {}

        def filled(tensor: Tensor) -> Tensor:
            """Copies of a real row are safe for any model. No gradient reaches them."""
            more = torch.cat([tensor, tensor[:1].detach().expand(count - real, *tensor.shape[1:])])
            originals[id(more)] = tensor, more
            return more

        def kept(tensor: Tensor) -> Tensor:
            """A CUDA graph writes over its outputs when it next runs."""
            if id(tensor) in originals:
                return originals[id(tensor)][0]
            return tensor[: len(tensor) * real // count].clone()

        try:
            with with_keys(filled), AuxLosses() as aux:
                result = self._compiled(*map_state(filled, arguments), **constants)
        except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.UserError):
            if self._name is None:
                raise
            if not self._untraceable:
                log.info("%s stays uncompiled, since it needs more than fixed tensors.", self._name)
            self._untraceable.add(count)
            return None
        if aux.deferred and torch.is_grad_enabled():
            raise SeqexpError(
                "Under trainer.compile, add_loss needs gradients on. Pass use_reentrant=False to "
                "the checkpoint around it, or set trainer.compile=false."
            )
        aux.hand_on(kept, count)
        return map_state(kept, result)
