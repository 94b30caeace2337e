# @package _global_
# Synthesis on IAM-OnDB at the sizes of Graves (2013): 400 units, 20 Gaussians for the pen and 10
# for the window, and gradients through whole lines. docs/handwriting.md lists the differences.
defaults:
  - override /dataset: handwriting
  - override /task: synthesis
  - override /model: lstm
  - override /batching: bucketed

dataset:
  root: ???
task:
  components: 20
  window_components: 10
model:
  hidden_size: 400
  num_layers: 1  # in each of the task's two backbones
  dropout: 0.1   # in place of his weight noise
batching:
  batch_size: 32
optim:
  lr: 0.002
trainer:
  refit: false
  epochs: 100
