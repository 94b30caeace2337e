"""Under autocast a head's products are in half precision, and all that follows them is not."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from seqexp.data.cache import prepare
from seqexp.tasks.heads.softmax import softmax_loss, softmax_scores
from seqexp.training.device import Machine
from seqexp.training.evaluation import presented
from seqexp.training.steps import make_step
from tests import harness
from tests.models.kernel_tools import CUDA

devices = pytest.mark.parametrize("device", ["cpu", CUDA])

PRODUCTS = {"addmm", "mm", "bmm"}
COPIES = {"index", "index_select", "_to_copy", "_unsafe_view", "clone", "cat"}


class Rounded(TorchDispatchMode):
    """Collects the operations whose result is in half precision."""

    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        types = {getattr(part, "dtype", None) for part in tree_leaves(result)}
        if torch.bfloat16 in types and not operation.is_view:
            self.names.add(operation.__name__.partition(".")[0])
        return result


@devices
@pytest.mark.parametrize("case", harness.cases().values(), ids=harness.cases())
def test_no_head_rounds_anything_but_its_products(case, device):
    experiment = harness.experiment(*case, "batching=padded")
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    corpus = presented(data, task.objective).splits["train"]
    machine, plan = Machine(torch.device(device), "bf16"), experiment.strategy.plan(corpus.lengths)
    rounded, called = Rounded(), set()

    def watch(name):
        method = getattr(task.objective, name)

        def watched(y, *arguments):
            called.add(name)
            # A backbone may hand over half precision, as cuDNN's recurrences do.
            y = y.bfloat16() if torch.is_autocast_enabled(device) else y
            with rounded:
                return method(y, *arguments)

        setattr(task.objective, name, watched)

    watch("loss")
    watch("score")
    make_step(task.to(device).train(), corpus, plan, machine).backward(plan[0])
    with torch.no_grad():
        list(make_step(task.eval(), corpus, plan, machine).score(plan[0]))
    assert called == {"loss", "score"}
    assert rounded.names <= PRODUCTS | COPIES


@devices
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_each_tokens_loss_is_exact_for_its_rounded_logits(device, half):
    torch.manual_seed(0)
    layer, y = torch.nn.Linear(16, 500).to(device), torch.randn(100, 16).to(device)
    targets = torch.randint(500, (100,)).to(device)
    with torch.autocast(device, half):
        logits = layer(y)
        found = softmax_loss(layer, y, targets), softmax_scores(layer, y, targets)[0]
    exact = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
    torch.testing.assert_close(found, (exact, exact))
