# @package _global_
# A block has twice the weights of a transformer's.
model:
  causal: true
  num_layers: 2
