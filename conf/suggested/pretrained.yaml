# @package _global_
# For model=pretrained on any dataset: three passes, and more where those are under 500 steps.
dataset:
  suggests: {epochs: 3, min_steps: 500}
trainer:
  epochs: auto
