"""Fine-tuning: a new run that starts from an old run's best checkpoint."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

import torch
from torch import Tensor

from seqexp.data.assignment import keeps_test
from seqexp.data.cache import Data
from seqexp.data.codec import Codec
from seqexp.data.kinds import Sentences, Symbols
from seqexp.data.reader import Reader
from seqexp.data.readers.lexicon import Lexicon
from seqexp.data.splits import JOINED
from seqexp.errors import SeqexpError, some
from seqexp.runs.checkpoints import Checkpoints, first_stage
from seqexp.runs.directory import RunDirectory
from seqexp.runs.resume import is_under
from seqexp.tasks.task import Task
from seqexp.training.experiment import weights_for
from seqexp.training.parameters import parameters_of

log = logging.getLogger(__name__)

Weights = Mapping[str, Tensor]

_IN_DOCUMENTS = "encoder.sentences.embedding.weight", "encoder.sentences.backbone."
_IN_OTHER_TEXT = "encoder.embedding.weight", "backbone."
"""The name of the words' embedding, and the prefix of the backbone that reads it."""


class Transfer:
    """The run to start from. Only weights and plain values are read, so no code is imported."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = RunDirectory(path).read_config()
        self.checkpoint = Checkpoints(path).load_best()
        self.lexicon: Lexicon | None = None
        """Set by `codec` if the old run read another kind of text."""

    def _chose(self, *groups: str) -> str:
        choices = self.config["choices"]
        return " ".join(f"{group}={choices[group]}" for group in groups if choices.get(group))

    def codec(self, reader: Reader) -> Codec:
        try:
            return reader.codec_type(**self.checkpoint["codec"])
        except TypeError as error:
            self.lexicon = Lexicon.of(self.checkpoint["codec"], reader.codec_type)
            if self.lexicon:
                return self.lexicon
            raise SeqexpError(
                f"init_from={self.path} was trained on another kind of data, "
                f"{self._chose('dataset', 'task', 'model')}."
            ) from error

    def refuse_seen_test(self, reader: Reader, data: Data, config: Mapping[str, Any]) -> None:
        """On the same files, another split may test on what the old run has learned from."""
        old = self.checkpoint["data"]
        if reader.allow_repeats or old["source"] != data.source:
            return
        then = self.checkpoint["codec"].get("settled", {})
        if _start_of_test(data.codec.settled) < _start_of_test(then):
            raise SeqexpError(
                f"This run's test begins earlier than that of init_from={self.path}, which has "
                "learned from the rows between. Give both runs the same task.horizon or the same "
                "dataset.cutoffs. To test on those rows anyway, set dataset.allow_repeats=true."
            )
        datasets = config["choices"]["dataset"], self.config["choices"]["dataset"]
        if data.is_stand_in and self.lexicon and "documents" in datasets:
            raise SeqexpError(
                f"The built-in data of init_from={self.path} has addresses that this run tests on. "
                "Set dataset.root, or dataset.allow_repeats=true to test on what it has seen."
            )
        if "test" not in (*old["held_out"], *data.held_out):
            return
        by_time = "test_from" in then, "test_from" in data.codec.settled
        before = self.config["dataset"] | {"split_by": "time" if by_time[0] else "id"}
        same_task = config["task"]["_target_"] == self.config["task"]["_target_"]
        # The targets of task=masked are the very rows that another task is tested on.
        is_masked = not reader.needs_labels or self.config["choices"].get("task") == "masked"
        differs = {
            "split_by": (same_task or is_masked) and by_time[0] != by_time[1],
            "folds": reader.folds != before.get("folds"),
            "fold": reader.fold != before.get("fold"),
            "holdout": not reader.cross_validates and reader.holdout != before.get("holdout"),
            "allow_repeats": before.get("allow_repeats")
            and JOINED in data.held_out.get("test", ""),
        }
        # Where either run is split by time, the keys that divide whole sequences play no part.
        for key in ["split_by"] if any(by_time) else differs:
            if differs[key] and key in before:
                raise SeqexpError(
                    f"init_from={self.path} was trained on these files with dataset.{key}="
                    f"{json.dumps(before[key])}, so it has learned from this run's test. Use that "
                    "value, or set dataset.allow_repeats=true to test on what it has seen."
                )
        kept = keeps_test(old["assignment"], data.store.about["assignment"])
        # Equal settings prove nothing for another reader's names, nor for folds of other records.
        other_folds = reader.cross_validates and old["assignment"]
        unproven = other_folds or before["_target_"] != config["dataset"]["_target_"]
        if kept is False or (not kept and unproven):
            raise SeqexpError(
                f"init_from={self.path} divided these files in another way, under "
                f"{self._chose('dataset', 'task')}, so it has learned from this run's test. Give "
                "both runs a test file, or set dataset.allow_repeats=true to test on what it has "
                "seen."
            )

    def log_overruled(self, reader: Reader, codec: Codec) -> None:
        """Name the dataset's settings that the old run's codec overrules."""
        old = {} if self.lexicon else self.config["dataset"]
        hints = get_type_hints(type(reader))
        for key in [field.name for field in fields(codec) if field.name in old]:
            kept, hint = getattr(codec, key), hints.get(key)
            # A codec may hold only a setting's outcome, which is no value of that setting.
            if kept is None or (get_origin(hint) is Literal and kept not in get_args(hint)):
                kept = old[key]
            # A list or a dict is what was fitted, such as a vocabulary, and only shares the name.
            if kept is None or isinstance(kept, list | dict):
                continue
            if getattr(reader, key, None) not in (None, kept):
                log.info("dataset.%s is %s, as in %s.", key, kept, self.path)

    def load(self, task: Task, codec: Codec, config: Mapping[str, Any]) -> None:
        """Copy the old weights, except those that stand for labels that have changed."""
        old, new = weights_for(task, self.checkpoint), task.state_dict()
        if self.lexicon:
            kept = self._word_level(self.lexicon, codec, old, new)
        else:
            kept = self._fitting(task, codec, config, old, new)
        task.load_state_dict(kept, strict=False)
        fresh = sorted({name.rpartition(".")[0] or name for name in new.keys() - kept.keys()})
        renewed = f", with a new {some(fresh)}" if fresh else ""
        log.info("Starting from the weights of %s%s.", self.path, renewed)

    def _word_level(self, lexicon: Lexicon, codec: Codec, old: Weights, new: Weights) -> Weights:
        """From another kind of text: each known word's vector, and the backbone over the words."""
        (table, prefix), (new_table, new_prefix) = (
            _IN_DOCUMENTS if _IN_DOCUMENTS[0] in weights else _IN_OTHER_TEXT
            for weights in (old, new)
        )
        if (
            table not in old
            or new_table not in new
            or old[table][0].shape != new[new_table][0].shape
        ):
            raise self._misfit([new_table], {new_table: old[table]} if table in old else {}, new)
        kept = {new_prefix + n.removeprefix(prefix): old[n] for n in old if n.startswith(prefix)}
        there, here = (
            {(name, value.shape) for name, value in weights.items() if name.startswith(new_prefix)}
            for weights in (kept, new)
        )
        if there != here:
            raise self._misfit(sorted({name for name, _ in there ^ here}), kept, new)
        source = codec.declare_input()
        assert isinstance(source, Symbols | Sentences)
        ids = torch.from_numpy(lexicon.ids_of(source.symbols))
        log.info("%s words are new to that run, and start at random.", f"{int((ids < 0).sum()):,}")
        return kept | {new_table: new[new_table].where(ids[:, None] < 0, old[table][ids])}

    def _fitting(
        self, task: Task, codec: Codec, config: Mapping[str, Any], old: Weights, new: Weights
    ) -> Weights:
        keys = ("_target_", *task.target_keys)
        same_task = all(config["task"].get(key) == self.config["task"].get(key) for key in keys)
        before = type(codec)(**self.checkpoint["codec"])
        if before.label_target == codec.label_target:
            before = replace(before, labelling=codec.labelling)
        same_labels = same_task and codec.same_labels(before)
        wanted = [name for name in new if same_labels or not is_under(name, task.label_parts)]
        fitting = [name for name in wanted if name in old and old[name].shape == new[name].shape]
        # Another task has parts of its own, but those that both have must fit.
        misfits = (set(wanted) - set(fitting)) | (old.keys() - new.keys())
        misfits -= {name for name in old.keys() ^ new.keys() if is_under(name, task.optional_parts)}
        shared = {name for name in old.keys() & new.keys() if name.startswith("encoder.")}
        misfits = {n for n in misfits if same_task or n.startswith("backbone.") or n in shared}
        if misfits:
            raise self._misfit(sorted(misfits), old, new)
        return {name: old[name] for name in fitting}

    def hold_out_validation(self, task: Task, data: Data, config: Mapping[str, Any]) -> None:
        """If the old run was refitted on these very files, go back to its weights from before."""
        if "first_stage" in self.checkpoint and self.checkpoint["data"]["source"] == data.source:
            log.info("That run was refitted on these files. Validation uses its earlier weights.")
            self.checkpoint = first_stage(self.checkpoint)
            self.load(task, data.codec, config)
            task.objective.fit_scoring(data.splits["train"])

    def _misfit(self, names: list[str], old: Weights, new: Weights) -> SeqexpError:
        there, here = (tuple(w[names[0]].shape) if names[0] in w else "absent" for w in (old, new))
        sizes = " ".join(
            f"model.{key}={value}"
            for key, value in self.config["model"].items()
            if key not in ("_target_", "parameters", "suggests")
        )
        tables = map(self.checkpoint["weights"].get, (_IN_DOCUMENTS[0], _IN_OTHER_TEXT[0]))
        sizes += "".join(f" task.embedding_size={t.shape[1]}" for t in tables if t is not None)
        if self.lexicon and "encoder.spelling.embedding.weight" in new:
            sizes += ". Its backbone gets no spellings, so set encoder=words too"
        return SeqexpError(
            f"The weights of {self.path} do not fit this model, at {some(names, 2)}. The first is "
            f"{there} there and {here} here. That run had "
            f"{self._chose('encoder', 'model')} {sizes}."
        )


def _start_of_test(settled: Mapping[str, Any]) -> float:
    """The earliest time that a test scores, or NaN if the series are not split by time."""
    start = settled.get("test_from")
    if start is None:
        return math.nan
    return float(min(start.values()) if isinstance(start, dict) else start)


def freeze(task: Task, parts: Sequence[str]) -> None:
    """Keep the named modules, such as `backbone` or `backbone.layers.0`, out of training."""
    for parameter in parameters_of(task, parts, "freeze"):
        parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in task.parameters()):
        raise SeqexpError("freeze leaves nothing to train. Take a part out of it.")
