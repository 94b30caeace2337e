"""A task's classes, keys, weights and state, now that it is three modules."""

from seqexp.migrations.stored import Content, StoredRun

_HEADS = {
    "Classification": "classes.ClassHead",
    "CTC": "ctc.CTCHead",
    "Forecasting": "horizon.HorizonHead",
    "Hierarchical": "documents.DocumentHead",
    "LanguageModel": "next_symbol.NextSymbolHead",
    "LogNormal": "events.LogNormalHead",
    "Multilabel": "label_sets.MultilabelHead",
    "NextMultilabel": "label_sets.NextMultilabelHead",
    "NextTag": "classes.NextTagHead",
    "Pen": "pen.PenHead",
    "Regression": "numbers.NumberHead",
    "RMTPP": "events.RMTPPHead",
    "Seq2Seq": "decoder.DecoderHead",
    "Synthesis": "pen.SynthesisHead",
    "Tagging": "classes.TagHead",
    "TokenMultilabel": "label_sets.TokenMultilabelHead",
    "TokenRegression": "numbers.TokenNumberHead",
}
_CLASS_TASKS = ("Classification", "NextTag", "Tagging")
_NUMBER_TASKS = ("Forecasting", "Regression", "TokenRegression")
_SET_TASKS = ("Multilabel", "NextMultilabel", "TokenMultilabel")
_SUGGESTED_FOR_ENCODER = "embedding_size embedding_dropout word_dropout masking warping channels"

_ENCODER_LAYERS = "embedding embeddings spelling sentences front_end tracker window"
_HEAD_LAYERS = "projection gap_head mark_head slope decoder shortcut ctc"
_ENCODER_MOVES = {name: f"encoder.{name}" for name in _ENCODER_LAYERS.split()}
_HEAD_MOVES = {
    **{name: f"head.{name}" for name in _HEAD_LAYERS.split()},
    "attention": "head.pooling.attention",
    "paragraphs": "head.pooling.paragraphs",
    "head.past": "head.past",
    "head": "head.output",
}


def migrate(run: StoredRun) -> None:
    task = run.class_of("task")
    if task:
        _task_section(run, task)
        _part_names(run.config, task)
    _suggestions(run)
    if "shortcut" in run.config["dataset"].get("suggests", {}):
        run.keep(["dataset.suggests.shortcut", "task.shortcut"])
    if run.class_of("encoder") == "WordAndCharacterEncoder":
        run.fill("encoder", {"word_dropout": 0.0})
    if run.class_of("encoder") == "SymbolEncoder":
        run.fill("encoder", {"rare_dropout": 0.0})

    if run.checkpoint and task:
        _as_three_modules(run.checkpoint, task)
    elif run.checkpoint:
        # Nothing stored says whether a user's class is a head or a whole task.
        run.checkpoint["may_have_head"] = True


def settle_head(checkpoint: Content, has_head: bool) -> None:
    """Finish the migration of a user's class, once it is known whether that is a head."""
    if checkpoint.pop("may_have_head", False) and has_head:
        _as_three_modules(checkpoint, task="")


def _task_section(run: StoredRun, task: str) -> None:
    config = run.config
    config["task"]["_target_"] = f"seqexp.tasks.heads.{_HEADS[task]}"
    if task in _CLASS_TASKS:
        run.fill("task", {"positive_names": None})
    if task in _CLASS_TASKS + _NUMBER_TASKS + _SET_TASKS:
        run.fill("task", {"embedding_size": 16})
    if task == "Forecasting":
        run.fill("task", {"origins": "all", "quantiles": None})
        if not config["task"].get("horizon") and not config["task"]["quantiles"]:
            config["task"]["quantiles"] = "auto"  # It means the same, so init_from keeps the head.
        run.keep(["task.quantiles", "task.suggests"])
        run.keep(["dataset.suggests.epochs", "dataset.suggests.min_steps"])
    if task in ("LogNormal", "RMTPP"):
        run.fill("task", {"copy_from": 0})
    if task == "NextTag":
        config["task"]["label_size"] = config["task"]["embedding_size"]


def _part_names(config: Content, task: str) -> None:
    """Rename the patterns of `freeze` and its kin that would now match other parameters."""
    # `head` named the last layer alone, where the head had others.
    has_more = task in ("Hierarchical", "LanguageModel") or config["task"].get("shortcut")

    def renamed(pattern: str) -> str:
        if pattern == "head":
            return "head.output" if has_more else pattern
        if pattern.startswith(("head.", "attention", "paragraphs")):
            return _moved(pattern, _HEAD_MOVES)
        return pattern

    for key in ("freeze", "init_zero"):
        patterns = config.get(key) or []
        config[key] = renamed(patterns) if isinstance(patterns, str) else [*map(renamed, patterns)]
    for name, group in (config["optim"].get("groups") or {}).items():
        parts = group.get("parts") or [name]
        if parts != [*map(renamed, parts)]:
            group["parts"] = [*map(renamed, parts)]


def _suggestions(run: StoredRun) -> None:
    """An encoder got these only through the task's keys. Now it gets any that the task lacks."""
    suggests = run.config["dataset"].get("suggests", {})
    for key in _SUGGESTED_FOR_ENCODER.split():
        if run.config["task"].get(key) is None:
            suggests.pop(key, None)
        if key not in suggests:
            run.keep([f"dataset.suggests.{key}"])


def _as_three_modules(checkpoint: Content, task: str) -> None:
    """`task` is the name of a built-in task, or empty for a user's head."""
    moves = _ENCODER_MOVES | _HEAD_MOVES if task else _ENCODER_MOVES
    # The order stays, since the optimiser's state is matched with the weights by it.
    checkpoint["weights"] = {_moved(k, moves): v for k, v in checkpoint["weights"].items()}
    for share in checkpoint.get("lanes", ()):
        state = share["state"]
        if state is None:
            continue
        if task == "Synthesis":
            share["state"] = {"encoder": state[:-1], "backbone": state[-1]}
        elif isinstance(state, dict) and "seqexp.encoder" in state:
            share["state"] = {"encoder": state["seqexp.encoder"], "backbone": state["backbone"]}
        else:
            share["state"] = {"encoder": None, "backbone": state}


def _moved(name: str, moves: dict[str, str]) -> str:
    for old, new in moves.items():
        if name == old or name.startswith(f"{old}."):
            return new + name.removeprefix(old)
    return name
