import pytest
import torch

from seqexp.training.device import configured
from seqexp.training.distributed import World
from tests import harness


@pytest.mark.parametrize("deterministic", [True, False])
def test_the_switches_hold_for_the_run_and_then_go_back(deterministic):
    overrides = (f"trainer.deterministic={deterministic}", "trainer.threads=2")
    options = harness.experiment("ptb", *overrides).trainer
    torch.set_deterministic_debug_mode("warn")
    with configured(options, World()):
        assert torch.are_deterministic_algorithms_enabled() == deterministic
        assert not torch.is_deterministic_algorithms_warn_only_enabled()
        assert torch.get_num_threads() == 2
    after = torch.is_deterministic_algorithms_warn_only_enabled(), torch.get_num_threads()
    torch.set_deterministic_debug_mode("default")
    assert after == (True, 1)
