# @package _global_
# Their medium model, as in TensorFlow's tutorial. The rate and the norm are converted as in
# zaremba_small.yaml, for a window of 35.
defaults:
  - zaremba_small

init_uniform: 0.05
model:
  hidden_size: 650
  dropout: 0.5
batching:
  window: 35
optim:
  lr: 35.0
  clip: 0.142857  # 5 / 35
  decay: 0.8
  decay_after: 7
trainer:
  epochs: 39
