# @package _global_
# Reading the text of pen strokes, by CTC.
defaults:
  - override /dataset: handwriting
  - override /task: ctc
  - override /model: bilstm

dataset:
  root: ???
  suggests:
    {hidden_size: 96, num_layers: 3, dropout: 0.2, lr: 0.005, epochs: 60, tokens_per_step: 2000}
task:
  infeasible: skip
trainer:
  monitor: cer
  patience: null
