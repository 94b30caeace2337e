# @package _global_
# The study's long dependencies: folk tunes as piano rolls. The root is Nottingham.mat.
defaults:
  - study
  - override /dataset: arrays
  - override /task: next_multilabel
  - override /encoder: frames

dataset:
  root: ???
  suggests:
    hidden_size: 128
    num_layers: 1
    dropout: 0.1
    lr: 0.01
    epochs: 15
    tokens_per_step: 1024
    window: 32
    min_steps: null
    masking: {bands: 0, span_frames: 0}
