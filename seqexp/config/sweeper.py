"""Hydra's grid search, which also spans a cross-validation's folds and tunes the keys of `tune`."""

import os
from collections.abc import Sequence
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf, read_write

from seqexp.config.folds import folds_to_sweep
from seqexp.config.outcomes import JobOutcome, Outcomes, swept, tell_jobs
from seqexp.config.settings import key_of
from seqexp.config.tuning import FIRST_STAGE, Candidate, best_of, due
from seqexp.errors import SeqexpError, counted
from seqexp.runs.directory import LAST_COMMAND
from seqexp.runs.resume import is_under

_NAME = "hydra_plugins.seqexp.Sweeper"
_SET_THE_TEST = ("dataset", "trainer.monitor", "trainer.eval_reset_every")
"""These keys change what validation measures, and not only the model."""

Arm = list[Candidate]


class Sweeper(BasicSweeper):
    config: DictConfig

    @classmethod
    def install(cls, config: DictConfig) -> None:
        """Take the place of Hydra's own, which loads a sweeper only by a name in its namespace."""
        Plugins.instance().class_name_to_class[_NAME] = cls
        with read_write(config.hydra.sweeper):
            config.hydra.sweeper._target_ = _NAME

    def sweep(self, arguments: list[str]) -> None:
        assert self.hydra_context and Outcomes.current
        self._outcomes, self._launched = Outcomes.current, 0
        # Any folds that the command lists win over these.
        folds = ",".join(map(str, folds_to_sweep(self.config)))
        words = [*([f"dataset.fold={folds}"] if folds else []), *self._parse_config(), *arguments]
        self._parser = OverridesParser.create(self.hydra_context.config_loader)
        (jobs,) = self.split_arguments(self._parser.parse_overrides(words), None)
        varied = {key_of(word) for job in jobs for word in job if word not in jobs[0]}
        keys = _tuned_keys(self.config.get("tune"), varied)
        arms = self._arms(jobs, keys) if keys else []
        # Composing a config is slow, and its seed cannot make that fail.
        by_settings = {tuple(w for w in job if key_of(w) != "seed"): job for job in jobs}
        self.validate_batch_is_legal(list(by_settings.values()))
        self._outcomes.sweep.mkdir(parents=True, exist_ok=True)
        OmegaConf.save(self.config, self._outcomes.sweep / LAST_COMMAND)
        if arms:
            self._tune(arms)
        else:
            self._launch(jobs, f"Running {counted(len(jobs), 'jobs')} in {self._outcomes.sweep}.")

    def _launch(self, jobs: Sequence[list[str]], title: str) -> list[Any]:
        assert self.launcher
        self._outcomes.begin(title, len(jobs))
        returned = []
        for batch in self.split_overrides_to_chunks(list(jobs), self.max_batch_size):
            ends = self.launcher.launch(batch, initial_job_idx=self._launched)
            returned += [end.return_value for end in ends]
            self._launched += len(batch)
        return returned

    def _arms(self, jobs: list[list[str]], keys: list[str]) -> list[Arm]:
        """The jobs, in groups that differ only in the tuned keys and the seed."""
        arms: dict[tuple[str, ...], dict[tuple[str, ...], Candidate]] = {}
        for job in jobs:
            tuned = tuple(word for word in job if key_of(word) in keys)
            rest = tuple(word for word in job if key_of(word) not in (*keys, "seed"))
            values = {key_of(word): self._parser.parse_override(word).value() for word in tuned}
            arms.setdefault(rest, {}).setdefault(tuned, Candidate(values)).jobs.append(job)
        return [list(arm.values()) for arm in arms.values()]

    def _tune(self, arms: list[Arm]) -> None:
        trials = [candidate for arm in arms for candidate in arm]
        title = f"Tuning in {self._outcomes.sweep}: {len(trials)} trials, to {FIRST_STAGE:.0%}"
        self._try(trials, FIRST_STAGE, f"{title} of the budget.")
        for arm in arms:
            _refuse_unlike(arm)
        while trials := [each for arm in filter(_is_sound, arms) for each in due(arm)]:
            self._try(trials, 1.0, f"Training {counted(len(trials), 'trials')} to the end.")
        winners = [self._decide(arm) for arm in arms if _is_sound(arm)]
        jobs = [job for winner in winners if winner for job in winner.jobs]
        if jobs:
            self._launch(jobs, "Testing the winners, and training their other seeds.")

    def _try(self, trials: list[Candidate], until: float, title: str) -> None:
        jobs = [[*trial.jobs[0], tell_jobs("until", until)] for trial in trials]
        for trial, standing in zip(trials, self._launch(jobs, title), strict=True):
            trial.standing, trial.until = standing, 1.0 if standing.is_whole else until

    def _decide(self, arm: Arm) -> Candidate | None:
        winner = best_of(arm)
        # Trials that differ only in keys which change no result share a folder with the winner.
        for trial in sorted(arm, key=lambda trial: trial is winner):
            trial.record(trial is winner).write(trial.standing.folder)
        words = swept((winner or arm[0]).jobs[0], self._outcomes.fixed)
        tuned = " ".join(word for word in words if key_of(word) in arm[0].values)
        name = " ".join(word for word in words if key_of(word) not in (*arm[0].values, "seed"))
        if winner:
            self._outcomes.say(f"{tuned} wins{f' for {name}' if name else ''}.")
        else:
            self._outcomes.add(JobOutcome(name or "Tuning", "", "failed", "Every trial failed."))
        return winner


def _is_sound(arm: Arm) -> bool:
    """An arm is not decided without a trial that was interrupted."""
    return all(trial.standing.status != "interrupted" for trial in arm)


def _tuned_keys(tune: Any, varied: set[str]) -> list[str]:
    """The keys that `tune` names, unless they cannot be tuned in this sweep."""
    if "tune" in varied:
        raise SeqexpError("Put the keys of tune in brackets, as in tune=[optim.lr,optim.clip].")
    if not tune:
        return []
    keys = list(map(str, tune)) if OmegaConf.is_list(tune) else [str(tune)]
    for key in keys:
        if key == "seed":
            raise SeqexpError("tune cannot pick a seed: the best of several is a lucky one.")
        if key == "task" or (is_under(key, _SET_THE_TEST) and ".suggests." not in key):
            raise SeqexpError(
                f"tune cannot pick {key}, which changes what validation measures. Leave it out of "
                "tune, and each of its values is an arm."
            )
        if key not in varied:
            raise SeqexpError(
                f"tune names {key}, which does not vary in this sweep. List the values to try, as "
                f"in {key}=A,B,C."
            )
    if "dataset.fold" in varied:
        raise SeqexpError(
            "tune cannot be combined with several folds. Each fold validates on sequences that "
            "other folds test, so a value picked for all folds would have seen their test data. "
            "Tune on data outside the cross-validation, or one dataset.fold at a time."
        )
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise SeqexpError(
            "tune does not work under torchrun, where one trial that fails would end them all. "
            "Use hydra/launcher=joblib, which gives each GPU a trial."
        )
    return keys


def _refuse_unlike(arm: Arm) -> None:
    if len({trial.standing.measure for trial in arm if trial.standing.measure}) > 1:
        raise SeqexpError(
            f"The values of {', '.join(arm[0].values)} change what validation measures: its "
            "metric, its targets or its loss. So tune cannot pick among them."
        )
