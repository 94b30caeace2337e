# @package _global_
# The study's speech: CMU's AN4 by CTC over words. The root has Kaldi folders train, dev and test.
defaults:
  - study
  - override /dataset: speech

dataset:
  root: ???
  unit: word
  features: mfcc
  normalise: utterance
  stride: 4
  lookahead: 7
  delay: 5
  suggests:
    hidden_size: 128
    num_layers: 1
    dropout: 0.15
    lr: 0.005
    epochs: 35
    tokens_per_step: 500
    window: 32
    masking: {span_every: 40}
    warping: {every: 30, features: 0.08}
optim:
  weight_decay: 0.15
