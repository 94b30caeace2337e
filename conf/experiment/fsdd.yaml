# @package _global_
# The Free Spoken Digit Dataset as ten classes, tested on its official takes 0 to 4.
defaults:
  - override /dataset: speech
  - override /task: classification
  - override /encoder: frames
  - override /model: bilstm
  - override /batching: bucketed

dataset:
  root: ???
  lookahead: 5
  stride: 3
  delay: 0
  suggests: {epochs: 30}
trainer:
  refit: false
  patience: null
