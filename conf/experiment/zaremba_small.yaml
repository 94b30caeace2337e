# @package _global_
# The small Penn Treebank model of Zaremba, Sutskever and Vinyals (2014), as in TensorFlow's
# tutorial. Their loss is summed over a window's 20 words and ours is a mean, so their rate of 1
# is 20 here, and their clipping norm of 5 is 5 / 20. The LSTM's biases are in experiment_model/.
defaults:
  - override /dataset: ptb
  - override /model: lstm
  - override /batching: stateful
  - override /optim: sgd

init_uniform: 0.1
dataset:
  root: ???
task:
  tied: false
model:
  hidden_size: 200
  num_layers: 2
  dropout: 0.0
batching:
  batch_size: 20
  window: 20
  reshuffle: false
optim:
  lr: 20.0
  clip: 0.25
  momentum: 0.0
  schedule: exponential
  decay: 0.5
  decay_after: 5  # the tutorial's max_epoch is 4, and it counts epochs from 0
trainer:
  refit: false
  epochs: 13
  patience: null
  validate_every: 1000000  # the tutorial tests the last weights, so only they are validated
