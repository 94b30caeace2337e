"""The core of `check`, which a new run applies to a user's parts before it trains them.

A copy of the model runs a few real sequences, on the run's device and by the run's own paths. It is
held only to what the run's figures rest on. So it is in evaluation mode, where dropout and batch
statistics play no part.
"""

import logging
import random
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.chunked import Chunked
from seqexp.batching.plan import Rows
from seqexp.batching.stateful import Stateful
from seqexp.data.cache import Data
from seqexp.data.codec import Codec
from seqexp.errors import SeqexpError
from seqexp.models.backbone import copy_buffers, map_state, state_fits
from seqexp.models.trials import Comparison, Outputs, eagerly, gap_beyond_noise, perturb
from seqexp.tasks.probe import Probe
from seqexp.tasks.task import CustomTask, Task
from seqexp.training.device import HALF_TYPES, Machine
from seqexp.training.evaluation import view
from seqexp.training.experiment import Experiment, InputSizes
from seqexp.training.lanes import FreshLanes, Lanes
from seqexp.training.steps import TokenStep, make_step
from seqexp.utils.declarations import is_users

log = logging.getLogger(__name__)

_TOKENS = 256
_PASSING_WINDOW = 12
_FAULTS = {
    "left-over state": "keeps something from one batch to the next: the same input gave outputs "
    "that differ by {gap}. Return state from forward, and do not store it on the module.",
    "causality": "looks ahead: outputs changed by {gap} when later tokens were taken away, so it "
    "would see what it must predict. Look at its attention mask, at the padding of its "
    "convolutions, and at any statistic over time.",
    "causality in training": "looks ahead when it trains: later tokens get up to {gap} of an "
    "output's gradient. Look at its attention mask, at the padding of its convolutions, and at any "
    "statistic over time. If the task allows looking ahead, set causal = False in the class.",
    "padding": "lets padding or other rows reach a sequence: its outputs or losses in a batch "
    "differ by {gap} from those alone. Mask by lengths in whatever mixes or pools tokens, and keep "
    "the rows first (batch_first=True).",
    "state": "loses its state: outputs in windows differ by {gap} from those of the whole "
    "sequence. forward must go on from the state that it returned, which has its rows first, and "
    "in which zeros mean a fresh start. A token's loss must not read its neighbours in the batch. "
    "Or set carries_state = False, and use batching=padded.",
}
_ADVICE = "`python -m seqexp check` takes the same arguments, and trainer.check=false skips this."


def check_users_parts(experiment: Experiment, data: Data, task: Task, machine: Machine) -> None:
    """Refuse a model whose figures would be false. It leaves `task` and all generators alone."""
    name = _users_parts(experiment)
    if not (name and experiment.trainer.check):
        return
    try:
        with ExitStack() as stack:
            claims = _Trial(experiment, data, task, machine, stack).claims()
            for claim, measure in claims.items():
                if gap := measure():
                    size = f"{100 * gap:.3g}%" if np.isfinite(gap) else "a NaN or a change of shape"
                    raise SeqexpError(f"{name} {_FAULTS[claim].format(gap=size)} {_ADVICE}")
    except Exception as error:
        if _ADVICE not in str(error):
            error.add_note(f"This was a trial pass of {name} before training. {_ADVICE}")
        raise
    log.info("%s passes the checks of %s.", name, ", ".join(claims))


def state_gradient_fault(
    experiment: Experiment, data: Data, task: Task, machine: Machine
) -> str | None:
    """Why a user's parts have no exact gradient through their state, or None if they have."""
    name = _users_parts(experiment)
    if not name:
        return None
    if not experiment.trainer.check:  # Only the user's own choice of a window vouches for it.
        return None if machine.recompute_window else f"trainer.check=false leaves {name} untested."
    with ExitStack() as stack:
        trial = _Trial(experiment, data, task, machine, stack)
        half = HALF_TYPES.get(trial.step.machine.precision)
        gap, cause = Probe(trial.task, half).state_gradient(trial.corpus)
    return f"{name} has no exact gradient through its state. {cause}" if gap else None


def _users_parts(experiment: Experiment) -> str:
    parts = filter(is_users, experiment.classes[1:])
    return " with ".join(f"{kind.__module__}.{kind.__name__}" for kind in parts)


def task_and_backbones(experiment: Experiment, codec: Codec) -> tuple[Task, InputSizes]:
    """A new task, and the input size of each backbone that it builds."""
    sizes: InputSizes = {}
    return experiment.build_task(codec, sizes), sizes


class _Trial:
    def __init__(
        self, experiment: Experiment, data: Data, task: Task, machine: Machine, stack: ExitStack
    ) -> None:
        stack.enter_context(eagerly())
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(machine.keeping_generators())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        self.experiment, self.machine = experiment, machine
        self.seed = 0
        self.task = self._copy(task, data, stack)
        strategy, objective = experiment.strategy, self.task.objective
        corpora = [view(each, data.codec, strategy, objective) for each in data.splits.values()]
        # A split is preferred if it needs padding, and then if it needs a second window.
        beyond = (experiment.window or 0) + 1
        self.corpus = max(
            corpora, key=lambda c: (np.ptp(c.lengths) > 0, min(c.lengths.max(), beyond))
        )
        lengths = self.corpus.lengths
        self.order = np.argsort(lengths, kind="stable")[(lengths == 0).sum() :]
        self.plan = strategy.evaluation_plan(lengths)
        self.step: Any = make_step(self.task, self.corpus, self.plan, Machine(machine.device))
        self.scored = is_users(type(objective))
        self.rows = self._choose_rows()
        try:
            first = self._run(self.rows[:1])[0][0]
        except (RuntimeError, AssertionError):  # Some kernels take half precision only.
            if machine.precision == "float32":
                raise
            self.step.machine = Machine(machine.device, machine.precision)
            first = self._run(self.rows[:1])[0][0]
        if not first.isfinite().all():  # Some weight has left its range.
            self.task.load_state_dict(task.state_dict())

    def _copy(self, task: Task, data: Data, stack: ExitStack) -> Task:
        """A copy with perturbed weights, since a layer that starts at zero can hide a fault."""
        copy, self.backbones = task_and_backbones(self.experiment, data.codec)
        # A constructor may hand out a module that it has cached.
        for shared in {*copy.parameters(), *copy.buffers()} & {*task.parameters(), *task.buffers()}:
            stack.callback(shared.data.copy_, shared.data.clone())
        copy.load_state_dict(task.state_dict())
        perturb(copy)
        return copy.to(self.machine.device).eval()

    def _choose_rows(self) -> Rows:
        """A long, a middling and a short sequence, in shapes that the run might meet."""
        plan, lengths = self.plan, self.corpus.lengths[self.order]
        sizes = np.unique(lengths)
        sizes = sizes[: max(2, np.searchsorted(sizes, _TOKENS, "right"))]
        chosen = sizes[[-1, len(sizes) // 2, len(sizes) // 4]]
        # The offsets give three different sequences even if all have one length.
        ranks = np.searchsorted(lengths, chosen, "right") - np.arange(1, 4)
        rows = Rows.whole(self.order[ranks.clip(0)], self.corpus.lengths, plan.pad_to)
        if plan.windowed and (self.experiment.has_token_loss or not self.scored):
            rows = replace(rows, stop=np.minimum(rows.stop, -(-plan.window // np.arange(1, 4))))
        return rows

    def claims(self) -> dict[str, Callable[[], float]]:
        """The claims that the run needs, each with a function that measures its gap."""
        objective = self.task.objective
        gap = partial(gap_beyond_noise, self.task)
        claims: dict[str, Any] = {"left-over state": partial(gap, self._repeated, 1e-3)}
        if objective.predicts_next:
            claims["causality"] = partial(gap, self._cut_short, 1e-4)
        claims["padding"] = partial(gap, self._batched, 1e-3)
        window = self._state_window()
        if window:
            claims["state"] = partial(gap, partial(self._windowed, window), 5e-3)
        # A custom task may predict the next token without saying so.
        unknown = isinstance(objective, CustomTask) and self.experiment.has_token_loss
        if objective.predicts_next or unknown:
            claims["causality in training"] = self._later_gradient
        return claims

    @torch.no_grad()
    def _run(self, rows: Rows, lanes: Lanes | None = None, whole: bool = False) -> Outputs:
        """Each row's real outputs and a user's losses. Only `whole` gives a sequence's loss."""
        if len(rows) > 1 and self.plan.lanes == 1:
            return self._alone(rows, whole)
        for reseed in (self.machine.reseed, np.random.seed, random.seed):
            reseed(self.seed)
        step = self.step
        step.lanes = lanes or FreshLanes(len(rows))
        batch = step.load(rows)
        if isinstance(step, TokenStep):
            y, state = step.token_outputs(batch, step.lanes.take(batch))
            columns = [y.split(rows.lengths.tolist())]
            if self.scored:
                with step.machine.autocast():
                    losses = torch.as_tensor(step.objective.score(y, batch)["loss"])
                step.validate_losses(losses, "real token", len(y))
                columns.append(losses.split(rows.lengths.tolist()))
        else:
            y, lengths, state = step.row_outputs(batch, step.lanes.take(batch))
            columns = [[row[:length] for row, length in zip(y, lengths.tolist(), strict=True)]]
            if self.scored and whole:
                losses = torch.as_tensor(step.objective.score(y.float(), lengths, batch)["loss"])
                step.validate_losses(losses, "sequence", len(rows))
                columns.append(losses.split(1))
        if lanes and not state_fits(state, len(rows)):
            raise SeqexpError(
                f"The model's state must have the batch's rows first, and for {len(rows)} rows it "
                f"has {map_state(Tensor.size, state)}. Transpose a state of PyTorch's recurrences."
            )
        step.lanes.keep(batch, state)
        return [list(row) for row in zip(*columns, strict=True)]

    def _alone(self, rows: Rows, whole: bool = False) -> Outputs:
        return [self._run(row, whole=whole)[0] for row in rows.split(len(rows))]

    def _repeated(self) -> Comparison:
        self.seed += 1
        self._run(self.rows[1:2])
        return self._run(self.rows[:1]), self._run(self.rows[:1])

    def _batched(self) -> Comparison:
        self.seed += 1
        return self._alone(self.rows, whole=True), self._run(self.rows, whole=True)

    def _cuts(self) -> list[int]:
        tokens = int(self.rows.stop[0])
        cuts = {tokens, tokens - 1, tokens // 2, 7, 2, 1}
        return sorted((cut for cut in cuts if 0 < cut <= tokens), reverse=True)

    def _cut_short(self) -> Comparison:
        # Rows that are cut within one shape draw the same random numbers, so the seed can stay.
        self.seed += self.plan.lanes == 1 or self.plan.packed
        uncut = self.rows[np.zeros(len(self._cuts()), int)]
        cut = self._run(replace(uncut, stop=np.array(self._cuts())))
        pairs = zip(self._run(uncut), cut, strict=True)
        return [[a[: len(b)] for a, b in zip(*pair, strict=True)] for pair in pairs], cut

    def _state_window(self) -> int | None:
        """The window in which to test the state, if the run hands any on."""
        options, window = self.experiment.trainer, self.experiment.window
        longest = int(self.corpus.lengths.max())
        hands_on = options.state_passing or options.recompute_window
        if hands_on and not self.experiment.probe(self.task).subsamples(self.corpus):
            return min(_PASSING_WINDOW, longest // 2)
        if not getattr(self.experiment.strategy, "carry", True):
            longest = min(longest, options.eval_reset_every or longest)
        return window if window and window < longest else None

    def _windowed(self, window: int) -> Comparison:
        """Three sequences share two lanes, so that one may enter while another goes on."""
        self.seed += 1
        rows = Rows.whole(np.resize(self.order[::-1], 3), self.corpus.lengths)
        rows = replace(rows, stop=np.minimum(rows.stop, [3 * window, window, 3 * window // 2]))
        try:
            whole = self._alone(rows)
        except (RuntimeError, IndexError, ValueError, AssertionError):
            if window < max(3, self.plan.window):
                raise
            return self._windowed(window // 3)  # The model takes only a window at once.
        kind = Stateful if isinstance(self.experiment.strategy, Stateful) else Chunked
        plan = kind(batch_size=min(2, self.plan.lanes), window=window).plan(rows.lengths)
        lanes = Lanes(plan.lanes)
        pieces: list[Outputs] = [[], [], []]
        for step in plan:
            outputs = self._run(replace(step, sequence=rows.sequence[step.sequence]), lanes)
            for index, row in zip(step.sequence, outputs, strict=True):
                pieces[index].append(row)
        return whole, [[torch.cat(parts) for parts in zip(*row, strict=True)] for row in pieces]

    @torch.enable_grad()
    def _later_gradient(self) -> float:
        """The share of an output's gradient that later inputs get, in training mode.

        Dropout and a router's capacity pass no gradient. A norm with running statistics does, so
        it is put into evaluation mode.
        """
        cuts, device = self._cuts()[::-2][: self.plan.lanes], self.machine.device
        tokens = max(int(self.rows.stop[0]), self.plan.pad_to)
        lengths = torch.full((len(cuts),), tokens, device=device)
        early = (torch.arange(tokens) < torch.tensor(cuts)[:, None]).to(device)
        for backbone, size in self.backbones.items():
            if not backbone.causal or not is_users(type(backbone)):
                continue
            x = torch.randn(len(cuts), tokens, size, device=device)
            before = copy_buffers(backbone.to(device).train())
            with self.step.machine.autocast():
                backbone(x.clone(), lengths, None)
                for name, buffer in backbone.named_buffers():
                    if name in before and not buffer.equal(before[name]):
                        backbone.get_submodule(name.rpartition(".")[0]).eval()
                y = backbone(x.requires_grad_().clone(), lengths, None)[0]
            if y.requires_grad and y.shape[:2] == early.shape:
                y[early].float().sin().sum().backward()
            if x.grad is not None:
                share = float(x.grad.where(~early[..., None], 0).abs().max() / x.grad.abs().max())
                if share > 1e-3:
                    return share
        return 0.0
