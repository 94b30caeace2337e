# @package _global_
# The medium QRNN with zoneout of Bradbury et al. (2017), for the Penn Treebank. The paper builds
# on Zaremba's medium model, so its loss is taken to be summed over the window too, and its rate,
# norm and weight decay are converted as in zaremba_small.yaml.
defaults:
  - override /dataset: ptb
  - override /model: qrnn
  - override /batching: stateful
  - override /optim: sgd

init_uniform: 0.05
dataset:
  root: ???
task:
  tied: false
model:
  hidden_size: 640
  num_layers: 2
  dropout: 0.5
  width: 2
  zoneout: 0.1
batching:
  batch_size: 20
  window: 105
  reshuffle: false
optim:
  lr: 105.0
  clip: 0.095238          # 10 / 105
  weight_decay: 1.905e-6  # 0.0002 / 105
  decay_weights_only: false
  momentum: 0.0
  schedule: exponential
  decay: 0.95
  decay_after: 6
trainer:
  refit: false
  epochs: 72
  patience: null
