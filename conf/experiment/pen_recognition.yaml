# @package _global_
# Reading the text of pen strokes, by CTC.
defaults:
  - override /dataset: handwriting
  - override /task: ctc
  - override /model: bilstm
  - override /batching: bucketed

dataset:
  root: ???
  suggests:
    {hidden_size: 128, num_layers: 3, dropout: 0.45, lr: 0.004, epochs: 70, tokens_per_step: 600}
optim:
  weight_decay: 0.2
task:
  infeasible: skip
trainer:
  refit: false
  significance: null
  monitor: cer
  patience: null
