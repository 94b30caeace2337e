# @package _global_
# Parts of speech in the Irish treebank of Universal Dependencies 1.3.
defaults:
  - override /dataset: tagged
  - override /model: bilstm
  - override /batching: bucketed

dataset:
  root: ???
  suggests: {dropout: 0.4, epochs: 30}
trainer:
  refit: false
  patience: null
