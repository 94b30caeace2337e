# @package _global_
# Loss by position, to 32 times the training length of 64 bytes, for four backbones and three ways
# to train. All have the same parameters, tokens, steps and test sequences. See docs/length.md.
defaults:
  - /length_training: fresh
  - override /dataset: text

dataset:
  root: ???  # Karpathy's tiny Shakespeare
  unit: byte
  document: file
  split_at: [0.88, 0.9]
  valid_context: 2048
  test_context: 2048

model:
  parameters: 183000  # the transformer's widths come in the coarsest steps, and one gives this
  num_layers: 2
  dropout: 0.0

batching:
  batch_size: 16

trainer:
  refit: false
  total_tokens: 786432  # 768 steps, and 0.8 epochs
  patience: null

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: mamba2,deltanet,lstm,transformer
      length_training: fresh,state_passing,truncated
