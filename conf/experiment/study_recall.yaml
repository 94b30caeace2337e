# @package _global_
# Name the first symbol at the last, 16 to 99 tokens later. A window of 16 never holds both.
# Under packed, such windows are recomputed. Under stateful, they truncate the gradient.
defaults:
  - study
  - override /dataset: synthetic
  - override /model: gru

dataset:
  kind: delayed
  items: 1
  symbols: 8
  train_lengths: [17, 100]
  test_lengths: [17, 100]
  train_sequences: 24000
  suggests:
    hidden_size: 32
    num_layers: 1
    dropout: 0.0
    lr: 0.08
    epochs: 1
    tokens_per_step: 1024
    window: 16
trainer:
  validate_every: 100

hydra:
  sweeper:
    params:
      batching: packed,stateful
      trainer.recompute_window: 16
