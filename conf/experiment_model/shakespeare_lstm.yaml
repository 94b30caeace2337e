# @package _global_
# Without residual connections, two wide layers learn faster than four narrow ones.
model:
  num_layers: 2
