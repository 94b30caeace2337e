"""Whether a step gives a GPU enough work."""

import logging

from torch.cuda import get_device_properties

from seqexp.models.backbone import Backbone
from seqexp.training.steps import Step

log = logging.getLogger(__name__)

_TILE = 128 * 128
"""The outputs of a matrix product that one multiprocessor commonly takes at a time."""


def note_small_steps(step: Step) -> None:
    """Say so if, even in the largest step, a layer has fewer tiles than the GPU has processors."""
    machine, modules = step.machine, step.task.modules()
    widths = [module.output_size for module in modules if isinstance(module, Backbone)]
    if machine.device.type != "cuda" or not widths:
        return
    processors = get_device_properties(machine.device).multi_processor_count
    needed = processors * _TILE / max(widths)
    tokens = step.plan.tokens.max() / (machine.accumulate * machine.world.size)
    if tokens < needed:
        log.info(
            "Steps are too small to fill the GPU. It gets at most %s tokens at a time, and takes "
            "about %s tokens of width %d to give each of its %d multiprocessors work. A larger "
            "batching.tokens_per_step, or several runs at once, would use more of it.",
            *(f"{tokens:,.0f}", f"{needed:,.0f}", max(widths), processors),
        )
