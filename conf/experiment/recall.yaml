# @package _global_
# Multi-query associative recall, after Arora et al. (2023), for the causal backbones at equal size.
defaults:
  - override /dataset: synthetic
  - override /batching: packed

dataset:
  kind: recall
  items: 12
  symbols: 32
  # Short training sequences have fewer pairs, and the other splits always have 12.
  # No sequence is longer than the transformer's context.
  train_lengths: [6, 48]
  valid_lengths: [36, 48]
  test_lengths: [36, 48]
  train_sequences: 40000
  suggests: {num_layers: 2, epochs: 2}
model:
  parameters: 60000
batching:
  batch_size: 32
optim:
  lr: 0.003

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: lstm,gru,qrnn,mingru,mamba2,deltanet,hybrid,transformer,conformer
      seed: 0,1,2
