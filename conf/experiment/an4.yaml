# @package _global_
# CMU's AN4, with whole words as units. The root has Kaldi folders named train, dev and test.
defaults:
  - override /dataset: speech
  - override /model: conformer
  - override /batching: bucketed

dataset:
  root: ???
  unit: word
  suggests:
    dropout: 0.15
    epochs: 130
    masking: {span_every: 40}
    warping: {every: 30, features: 0.08}
optim:
  warmup: 0.08
  weight_decay: 0.15
  ema: 0.999
trainer:
  refit: false
  patience: null
