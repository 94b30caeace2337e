# @package _global_
# Bach's chorales as piano rolls (Boulanger-Lewandowski et al., 2012). The root is JSB_Chorales.mat.
defaults:
  - override /dataset: arrays
  - override /task: next_multilabel
  - override /encoder: frames
  - override /batching: bucketed

dataset:
  root: ???
  suggests:
    {hidden_size: 300, num_layers: 1, dropout: 0.5, lr: 0.01, epochs: 60, tokens_per_step: 512}
encoder:
  masking: {bands: 0, span_frames: 0}
  dropout: 0.1
optim:
  weight_decay: 0.2
  ema: 0.99
trainer:
  refit: false
  significance: null
