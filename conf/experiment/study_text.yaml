# @package _global_
# The study's text: sentences of the Penn Treebank. The softmax over all 10,000 words would be
# most of a step's time in every arm, so rarer words than the first 2,000 become <unk>.
defaults:
  - study
  - override /dataset: ptb

dataset:
  root: ???
  max_vocabulary: 2000
  suggests:
    hidden_size: 96
    num_layers: 1
    dropout: 0.0
    lr: 0.04
    epochs: 3
    tokens_per_step: 1000
    window: 20
trainer:
  validate_every: 310
