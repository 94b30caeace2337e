"""Blocks with different mixers, among which may be softmax attention."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import cycle, islice
from typing import Any, Literal

from torch import Size, Tensor

from seqexp.errors import SeqexpError
from seqexp.models.attention import cache_shape, check_heads
from seqexp.models.backbone import Backbone, State
from seqexp.models.block import Blocks, Mixer
from seqexp.models.deltanet import DeltaNetMixer
from seqexp.models.linear import Linear
from seqexp.models.mamba2 import Mamba2Mixer
from seqexp.models.mingru import MinGRUMixer
from seqexp.models.sequences import Sequences
from seqexp.settings import Count, Natural, Share
from seqexp.utils.declarations import is_users

MixerName = Literal["mingru", "mamba2", "deltanet", "attention"]


class AttentionMixer(Mixer):
    """The transformer's attention. Its state is how many carried keys there are, and those keys."""

    packs = True

    def __init__(self, size: int, heads: int, context: int | None) -> None:
        super().__init__()
        check_heads(size, heads)
        self.project = Linear(size, 3 * size)
        self.merge = Linear(size, size)
        self.heads, self.context = heads, context
        self.state_shapes = Size(), cache_shape(size, context)

    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        filled, past = state or (None, None)
        (past,), missing = sequences.trim_caches([past], filled, self.context)
        y, past = sequences.attend(self.project(x), past, missing, self.heads, self.context)
        return self.merge(y), (sequences.filled_after(filled, self.context), past)


class Hybrid(Blocks):
    """The list of `mixers` is repeated up to `num_layers`. Each takes the keys that concern it.

    A user's mixer is its class, or a `partial` of it. `variant` gives the class to build for it.
    """

    forward_packed = Blocks.forward_packed
    merges_windows = True
    keeps_length = True
    batch_first_dropout = True

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> type[Backbone]:
        given = (getattr(mixer, "func", mixer) for mixer in settings.get("mixers", ()))
        kinds = tuple(dict.fromkeys(kind for kind in given if isinstance(kind, type)))
        return _with_mixers(cls, kinds) if kinds else cls

    def __init__(
        self,
        input_size: int,
        hidden_size: Count = 128,
        num_layers: Count | None = None,
        dropout: Share = 0.0,
        mixers: Sequence[MixerName | Callable[[int], Mixer]] = ("deltanet", "attention"),
        heads: Count = 4,
        context: Count | None = 256,
        state_size: Count = 64,
        expand: Count = 2,
        kernel_size: Count = 4,
        negative_eigenvalues: bool = False,
        gated: bool = True,
        feed_forward: Natural = 4,
    ) -> None:
        size = hidden_size
        count = num_layers or len(mixers)
        if not 0 < len(mixers) <= count:
            raise SeqexpError(
                f"model.mixers names {len(mixers)} mixers and model.num_layers is {num_layers}. "
                "There must be at least one mixer, and a layer for each."
            )
        makers: dict[str, Callable[[], Mixer]] = {
            "mingru": partial(MinGRUMixer, size, expand, kernel_size),
            "mamba2": partial(Mamba2Mixer, size, heads, state_size, expand, kernel_size),
            "deltanet": partial(
                DeltaNetMixer, size, heads, kernel_size, negative_eigenvalues, gated
            ),
            "attention": partial(AttentionMixer, size, heads, context),
        }
        chosen = [makers[each] if isinstance(each, str) else partial(each, size) for each in mixers]
        super().__init__(input_size, size, islice(cycle(chosen), count), feed_forward, dropout)
        for mixer in (block.mixer for block in self.blocks):
            for promise in ("causal", "carries_state", "packs"):
                ours = self.packs() if promise == "packs" else getattr(self, promise)
                if ours and not getattr(mixer, promise):
                    raise SeqexpError(
                        f"{type(mixer).__name__} does not declare {promise}, and this class does. "
                        'Build the class that Hybrid.variant({"mixers": mixers}) gives.'
                    )


@cache
def _with_mixers(hybrid: type[Hybrid], mixers: tuple[type[Mixer], ...]) -> type[Backbone]:
    """A subclass that declares only what these mixers do too. Messages give it their names."""
    packs = hybrid.packs() and all(mixer.packs for mixer in mixers)
    users: list[type] = [mixer for mixer in mixers if is_users(mixer)] or [hybrid]
    declarations = {
        "__module__": users[0].__module__,
        "__reduce__": lambda self: (_unpickled, (hybrid, mixers), self.__getstate__()),
        "causal": hybrid.causal and all(mixer.causal for mixer in mixers),
        "carries_state": hybrid.carries_state and all(m.causal and m.carries_state for m in mixers),
        "packs": staticmethod(lambda: packs),
        "keeps_length": hybrid.keeps_length,
        "merges_windows": hybrid.merges_windows and packs,
        "batch_first_dropout": hybrid.batch_first_dropout and packs,
    }
    return type(" and ".join(mixer.__name__ for mixer in users), (hybrid,), declarations)


def _unpickled(hybrid: type[Hybrid], mixers: tuple[type[Mixer], ...]) -> Backbone:
    return object.__new__(_with_mixers(hybrid, mixers))
