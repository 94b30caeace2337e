# @package _global_
# It has no residual connections, so it gets two wide layers in place of four.
model:
  num_layers: 2
