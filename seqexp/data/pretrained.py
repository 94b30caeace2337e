"""A Hugging Face model as a run stores it: all but the weights, in plain values.

Only `model=pretrained` imports transformers, and it never runs a model's own code.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from seqexp.data.kinds import Input, Words
from seqexp.errors import SeqexpError


@dataclass(frozen=True, kw_only=True)
class PretrainedModel:
    """Its architecture and its tokenizer.

    Attributes:
        config: The contents of its `config.json`.
        definition: Those of its `tokenizer.json`.
        size: The rows of its embedding, which may be more than its tokenizer has tokens.
        limit: The most positions that it takes at once.
        start: The id from which a language model predicts a text's first token.
        end: The id that ends a text, if there is one.
        prefix: The special tokens before a text, such as [CLS].
        suffix: Those after it.
        has_segments: Whether it tells the two texts of a pair apart by `token_type_ids`.
    """

    name: str
    config: str
    definition: str
    size: int
    limit: int
    causal: bool
    start: int | None
    end: int | None
    prefix: list[int]
    suffix: list[int]
    has_segments: bool

    @classmethod
    def fetch(cls, name: str) -> Self:
        """From a folder, or else from the hub."""
        with loading(name) as (transformers, place):
            config = transformers.AutoConfig.from_pretrained(place, trust_remote_code=False)
            if config.is_encoder_decoder or not hasattr(config, "vocab_size"):
                raise ValueError("it is neither a text encoder nor a causal language model")
            if getattr(config, "quantization_config", None):
                raise ValueError("its weights are quantised")
            tokenizer = transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
            # Without a tokenizer's files, transformers makes one of the special tokens alone.
            if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_ids):
                raise ValueError("it has no tokenizer that the tokenizers library can run")
            if len(tokenizer) > config.vocab_size:
                raise ValueError("its tokenizer has more tokens than its embedding")
            trial = tokenizer("a", return_special_tokens_mask=True)
            is_special = trial["special_tokens_mask"]
        kind = type(config)
        is_masked = kind in transformers.MODEL_FOR_MASKED_LM_MAPPING
        positions = getattr(config, "max_position_embeddings", None) or -1
        start, end = tokenizer.bos_token_id, tokenizer.eos_token_id
        return cls(
            name=name,
            config=json.dumps(config.to_dict(), sort_keys=True),
            definition=tokenizer.backend_tokenizer.to_str(),
            size=config.vocab_size,
            limit=int(min(tokenizer.model_max_length, positions if positions > 0 else 1 << 31)),
            causal=kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_masked,
            start=end if start is None else start,
            end=end,
            prefix=trial["input_ids"][: is_special.index(0)],
            suffix=trial["input_ids"][len(is_special) - is_special[::-1].index(0) :],
            has_segments=getattr(config, "type_vocab_size", 0) > 1,
        )

    def architecture(self, transformers: Any) -> Any:
        """The config, less `attn_implementation` and its kin, which can name code on the hub."""

        def harmless(settings: dict[str, Any]) -> dict[str, Any]:
            return {key: value for key, value in settings.items() if "implementation" not in key}

        settings = json.loads(self.config, object_hook=harmless) | {"use_cache": False}
        return transformers.AutoConfig.for_model(**settings)


@dataclass(frozen=True)
class PretrainedTokens(Words):
    """`inputs` (T,) holds a pretrained model's own ids, without the special tokens around a text.

    Where a token is a word, that is its first id, and the ragged `pieces` holds them all. In a pair
    of texts, `segments` (T,) may tell the two apart.
    """

    model: PretrainedModel = field(kw_only=True)
    running: bool = False
    """Whether it is a language model's text."""
    plain: Input | None = None
    """What any other model would read of labelled text. The text `words` has its words, and each
    sequence's `plain_counts` (2,) are those of its words and of that input's tokens."""

    noun = "a pretrained model's tokens"
    fields = ("inputs", "pieces")  # type: ignore[assignment]


@contextmanager
def loading(name: str) -> Iterator[tuple[Any, str]]:
    """Gives the transformers module and what to load, and words the errors within the block."""
    try:
        import transformers
    except ImportError as error:
        raise SeqexpError("model=pretrained needs `pip install 'seqexp[pretrained]'`.") from error
    try:
        yield transformers, str(Path(name).expanduser()) if name.startswith("~") else name
    except Exception as error:  # The library and its clients raise many kinds.
        cause = " ".join(str(error).split())[:300].rstrip(".")
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which seqexp never runs"
        raise SeqexpError(f"Cannot load model.name={name}: {cause}.") from error
