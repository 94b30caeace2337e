# @package _global_
# The handwriting stand-in, trained for longer so that fewer letters go wrong.
defaults:
  - override /dataset: handwriting
  - override /batching: bucketed

model:
  hidden_size: 128
trainer:
  epochs: 20
