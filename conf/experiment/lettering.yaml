# @package _global_
# The handwriting stand-in, trained for longer so that fewer letters go wrong.
defaults:
  - override /dataset: handwriting

model:
  hidden_size: 128
trainer:
  epochs: 20
