# @package _global_
# The study's tagging: parts of speech in the Irish treebank of Universal Dependencies 1.3.
defaults:
  - study
  - override /dataset: tagged

dataset:
  root: ???
  suggests:
    hidden_size: 128
    num_layers: 1
    dropout: 0.4
    lr: 0.005
    epochs: 15
    tokens_per_step: 400
    window: 16
