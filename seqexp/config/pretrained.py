"""Pairing `model=pretrained` with a reader and a task, without fetching anything."""

from collections.abc import Mapping
from typing import Any

from seqexp.config.components import checked, target
from seqexp.data import targets
from seqexp.data.kinds import NextSymbol, Sentences
from seqexp.data.reader import Reader
from seqexp.data.readers.text.pretrained import TextReader
from seqexp.errors import SeqexpError
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.encoders.pretrained import PretrainedEncoder
from seqexp.tasks.recipe import ComposedRecipe, Recipe

_TARGETS = (
    *(NextSymbol, targets.Class, targets.Number, targets.LabelSet),
    *(targets.TokenClass, targets.TokenNumber, targets.TokenLabelSet),
)


def share_tokenizer(config: Mapping[str, Any], reader: Reader, task: Recipe) -> None:
    """If the encoder is a pretrained model, have the reader give that model's tokens."""
    encoder = config.get("encoder")
    if not (encoder and issubclass(target("encoder", encoder, Encoder), PretrainedEncoder)):
        return
    if not (
        isinstance(reader, TextReader)
        and isinstance(task, ComposedRecipe)
        and task.objective.predicts in _TARGETS
        and task.objective.reads is not Sentences
    ):
        raise SeqexpError(
            "model=pretrained takes dataset=documents or pairs with task=classification, "
            "regression or multilabel, dataset=tagged with task=tagging, token_regression or "
            "token_multilabel, and dataset=text or ptb with task=lm."
        )
    if task.settings.get("tied") is False:
        raise SeqexpError("task.tied=false would discard the pretrained model's output layer.")
    if not encoder.get("name"):
        raise SeqexpError("model=pretrained needs model.name: a name on the hub, or a folder.")
    if config["model"].get("name", encoder["name"]) != encoder["name"]:
        raise SeqexpError(f"This run's encoder is {encoder['name']}. Set model.name to that.")
    reader.use_pretrained(checked("model.name", encoder["name"], str))
