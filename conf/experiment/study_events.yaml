# @package _global_
# The study's events: badges on Stack Overflow. The root is the folder of RMTPP pairs.
defaults:
  - study
  - override /dataset: events

dataset:
  root: ???
  fold: 1
  suggests:
    hidden_size: 64
    num_layers: 1
    dropout: 0.1
    lr: 0.04
    epochs: 8
    tokens_per_step: 1024
    window: 32
    min_steps: null
