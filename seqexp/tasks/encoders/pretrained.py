"""A Hugging Face model as the encoder: from its own ids to its last hidden states."""

import logging
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch, HostWork, real_indices
from seqexp.data.corpus import Corpus, Ragged
from seqexp.data.pretrained import PretrainedTokens, loading
from seqexp.errors import SeqexpError, some
from seqexp.models.backbone import BackboneFactory, State
from seqexp.models.dropout import Dropout, keyed
from seqexp.settings import Share
from seqexp.tasks.encoders.encoder import Encoder

log = logging.getLogger(__name__)

_POSITIONS_A_CALL = 8192


class PretrainedEncoder(Encoder):
    """The settings are described in `conf/model/pretrained.yaml`.

    It is built from the codec alone, and only `initialise` fetches weights. A sequence beyond the
    model's limit is read in windows. A language model's overlap by half, and a token's output
    comes from the first that holds it.
    """

    reads = PretrainedTokens
    carries_state = False
    keeps_length = True

    def __init__(
        self,
        source: PretrainedTokens,
        backbone: BackboneFactory,
        name: str | None = None,
        dropout: Share | None = None,
    ) -> None:
        super().__init__()
        about = self.about = source.model
        if name != about.name:
            raise SeqexpError(f"That run began as {about.name}. Set model.name={about.name}.")
        with loading(about.name) as (transformers, _):
            self._auto = (
                transformers.AutoModelForCausalLM if source.running else transformers.AutoModel
            )
            config = about.architecture(transformers)
            whole = self._auto.from_config(config, dtype=torch.float32, trust_remote_code=False)
            self.model = _body(whole).eval()
            self.output_size = self.model(input_ids=torch.zeros(1, 8).long())[0].shape[-1]
        self.output = None
        if source.running:
            self.output = nn.Embedding(1, self.output_size)
            self.output.weight = whole.get_output_embeddings().weight
            self.output.num_embeddings = about.size
        _key_dropout(self.model, dropout)

        # A language model's first input is its special token already.
        self.prefix, self.suffix = ([], []) if source.running else (about.prefix, about.suffix)
        self.specials: Tensor
        self.register_buffer("specials", torch.tensor(self.prefix + self.suffix).long(), False)
        self.room = min(about.limit, _positions(self.model) or about.limit) - len(self.specials)
        self.stride = self.room // 2 if source.running else self.room
        self.train()

    @property
    def shared_embedding(self) -> nn.Embedding | None:
        """A language model's own output layer, whether or not that is its input embedding too."""
        return self.output

    def train(self, mode: bool = True) -> "PretrainedEncoder":
        """Only keyed dropout is switched on, since any other noise would depend on the batching."""
        super().train(mode)
        for module in self.model.modules():
            module.training = mode and isinstance(module, Dropout)
        return self

    @torch.no_grad()
    def initialise(self) -> None:
        with loading(self.about.name) as (transformers, place), torch.random.fork_rng(devices=[]):
            whole, report = self._auto.from_pretrained(
                place,
                config=self.about.architecture(transformers),
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
            )
            missing = sorted(name for name in report["missing_keys"] if "pooler." not in name)
            if missing:
                raise ValueError(f"its files lack {some(missing)}")
            self.model.load_state_dict(_body(whole).state_dict())
            if self.output is not None:
                self.output.weight.copy_(whole.get_output_embeddings().weight)
                _verify_language_model(whole)

    def inspect(self, corpus: Corpus, split: str) -> None:
        pieces = corpus.tokens.get("pieces")
        offsets = pieces.offsets[corpus.offsets] if isinstance(pieces, Ragged) else corpus.offsets
        count = int((np.diff(offsets) > self.room).sum())
        if count:
            message = "In %s, %s sequences have over %s subwords. They are read whole, in windows."
            log.info(message, split, f"{count:,}", f"{self.room:,}")

    def forward(self, batch: Batch, state: State) -> tuple[Tensor, Tensor, State]:
        windows = batch.derived(self._windows)

        def gather(specials: Tensor, name: str) -> Tensor:
            return torch.cat([specials, batch[name].flatten()])[windows["inputs"]]

        ids = gather(self.specials, "pieces" if "pieces" in batch.fields else "inputs")
        inputs = {"input_ids": ids, "attention_mask": windows["mask"]}
        if "segments" in batch.fields:
            # The suffix belongs to the segment before it.
            inputs["token_type_ids"] = gather(0 * self.specials, "segments").cummax(dim=1).values
        outputs = []
        count = max(1, _POSITIONS_A_CALL // ids.shape[1])
        for part in (slice(start, start + count) for start in range(0, len(ids), count)):
            with keyed(windows["keys"][part]) if self.training else nullcontext():
                outputs.append(self.model(**{k: v[part] for k, v in inputs.items()})[0])
        vectors = torch.cat(outputs).flatten(0, 1).index_select(0, windows["outputs"])
        return batch.padded(vectors), batch.lengths, None

    def forward_host_work(self) -> list[HostWork]:
        return [self._windows, real_indices]

    def _windows(self, batch: Batch) -> dict[str, np.ndarray]:
        """For W windows of L positions: the (W, L) indices of their `inputs` among the special
        tokens and the flat field, their `mask` and dropout `keys`, and each token's `outputs`."""
        lengths, real, read = batch.rows.lengths, batch.host_mask, slice(None)
        if "pieces" in batch.host:
            sizes = batch.host["pieces_lengths"]
            real = np.arange(batch.host["pieces"].shape[1]) < sizes[:, None]
            lengths = np.add.reduceat(sizes, lengths.cumsum() - lengths)
            # Only a word's last subword shows a causal model all of it.
            read = sizes.cumsum() - (1 if self.about.causal else sizes)
        before, specials = len(self.prefix), np.arange(len(self.specials))
        by_row = np.split(np.flatnonzero(real) + len(specials), lengths.cumsum()[:-1])
        starts = [
            (row, start)
            for row, length in enumerate(lengths.tolist())
            for start in range(0, max(1, length - self.room + self.stride), self.stride)
        ]
        width = min(self.room, lengths.max()) + len(specials)
        inputs = np.zeros((len(starts), width), np.int64)
        mask, is_output = np.zeros_like(inputs), np.zeros_like(inputs, bool)
        for window, (row, start) in enumerate(starts):
            text = by_row[row][start : start + self.room]
            whole = np.concatenate([specials[:before], text, specials[before:]])
            inputs[window, : len(whole)], mask[window, : len(whole)] = whole, 1
            repeated = self.room - self.stride if start else 0
            is_output[window, before + repeated : before + len(text)] = True
        rows, offsets = np.array(starts).T
        keys = batch.random(
            "subwords", offsets[:, None] + np.arange(width), batch.rows.sequence[rows]
        )
        outputs = np.flatnonzero(is_output)[read]
        return {"inputs": inputs, "mask": mask, "keys": keys, "outputs": outputs}


class _TokenDropout(Dropout):
    """Leaves attention weights alone, whose masks would depend on the padding."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if x.ndim == 3 else x


def _key_dropout(model: nn.Module, p: float | None) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Dropout):
            model.set_submodule(name, _TokenDropout(module.p if p is None else p))


def _body(whole: Any) -> Any:
    """The model without its head, and without BERT's pooler, which nothing reads."""
    body = whole.base_model
    if getattr(body, "pooler", None) is not None:
        body.pooler = None
    return body


def _positions(model: nn.Module) -> int | None:
    """RoBERTa and its kin count positions from after the padding's id, and so have fewer."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return None if table is None or padding is None else len(table.weight) - padding - 1


def _verify_language_model(whole: Any) -> None:
    """Refuse one that looks ahead, or whose logits are not those that the head would give."""
    ids = torch.tensor([[1, 2, 3, 4], [1, 2, 4, 3]])
    logits = whole(input_ids=ids).logits
    tolerance = 1e-4 * logits.abs().max()
    if (logits[0, :2] - logits[1, :2]).abs().max() > tolerance:
        raise ValueError("it looks ahead, so it would see the tokens that it has to predict")
    ours = whole.base_model(input_ids=ids)[0] @ whole.get_output_embeddings().weight.T
    if (ours - logits).abs().max() > tolerance:
        raise ValueError("its output layer has a bias, a scale or a cap, which task=lm lacks")
