"""TF32 on CUDA, which PyTorch controls by two sets of switches.

The older set is `allow_tf32` and `set_float32_matmul_precision`. Since 2.9 there is also a tree of
`fp32_precision` settings, in which "none" inherits. Setting an older switch writes to the tree
too, and reading one raises if the tree disagrees with it. The compiler reads both sets.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

Node = tuple[str, str]

_BRANCHES = [(b, op) for b in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")]
# Parents come before their children. The public attributes cannot set every node.
_TREE = [("generic", "all"), *_BRANCHES] if hasattr(torch.backends, "fp32_precision") else []


@contextmanager
def tf32(allowed: bool) -> Iterator[None]:
    """For CUDA's products, convolutions and recurrences. A CPU keeps to full float32."""
    tree = _empty_tree()
    matmul = torch.get_float32_matmul_precision()
    try:
        cudnn = torch.backends.cudnn.allow_tf32
    except RuntimeError:  # It disagrees with the empty tree, so it is on.
        cudnn = True
    try:
        # Unlike set_float32_matmul_precision, this leaves oneDNN alone.
        torch.backends.cuda.matmul.allow_tf32 = allowed
        torch.backends.cudnn.allow_tf32 = allowed
        yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = cudnn
        for node, value in tree.items():
            torch._C._set_fp32_precision_setter(*node, value)


def _empty_tree() -> dict[Node, str]:
    """Set every node to "none", and return the settings that bring the tree back."""
    in_effect = {node: torch._C._get_fp32_precision_getter(*node) for node in _TREE}
    own = {}
    for node in _TREE:
        # With its parents emptied, a node shows whether it had a value of its own.
        alone = torch._C._get_fp32_precision_getter(*node)
        own[node] = alone if alone == in_effect[node] else "none"
        torch._C._set_fp32_precision_setter(*node, "none")
    return own
