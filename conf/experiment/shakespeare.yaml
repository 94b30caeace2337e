# @package _global_
# Any backbone on the budget of nanoGPT's recipe for a CPU: its parameters, and 2,000 steps of 12
# pieces of 64 characters. The test text is its validation text. See docs/results.md.
defaults:
  - override /dataset: text
  - override /model: transformer
  - override /batching: padded

dataset:
  root: ???  # Karpathy's tiny Shakespeare
  unit: byte
  document: file
  split_at: [0.88, 0.9]
  context: 64

model:
  parameters: 804096
  num_layers: 4
  dropout: 0.0

batching:
  batch_size: 12

trainer:
  refit: false
  total_tokens: 1536000
  validate_every: 500
  patience: null
