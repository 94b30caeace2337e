# @package _global_
# Synthesis on real pen data, whose lines have hundreds of points.
defaults:
  - override /dataset: handwriting
  - override /batching: stateful

dataset:
  root: ???
model:
  hidden_size: 128
batching:
  window: 50
  tokens_per_step: 1000
optim:
  lr: 0.005
trainer:
  refit: false
  epochs: 6
