from torch.multiprocessing.reductions import StorageWeakRef

from seqexp.data.cache import prepare
from seqexp.training.device import Machine
from seqexp.training.evaluation import score
from tests import harness


def test_no_steps_scores_are_kept_in_blocks_of_their_own(monkeypatch):
    """Such blocks fragment the heap, which then grows with the number of steps."""
    experiment = harness.experiment("ptb", "batching.batch_size=1")
    data = prepare(experiment.reader)
    task, blocks, alive = experiment.build_task(data.codec), [], []
    scorer = task.objective.score

    def watched(y, batch):
        scores = scorer(y, batch)
        blocks.append(StorageWeakRef(scores["loss"].untyped_storage()))
        alive.append(sum(not block.expired() for block in blocks))
        return scores

    monkeypatch.setattr(task.head, "score", watched)
    score(task, data.splits["train"], experiment.strategy, Machine())
    assert (len(alive), max(alive)) == (22, 2)
