# @package _global_
# A BiLSTM with CTC for the whole of TIDIGITS. To compare with Kaldi's recipe, give a dataset.root
# that holds the adults alone.
defaults:
  - override /dataset: tidigits
  - override /task: ctc
  - override /model: bilstm
  - override /batching: bucketed

dataset:
  root: ???
  lookahead: 2
  stride: 3
model:
  hidden_size: 256
  num_layers: 3
  dropout: 0.2
batching:
  tokens_per_step: 2000
optim:
  lr: 0.002
trainer:
  refit: false
  epochs: 30
  patience: null
  monitor: ser
