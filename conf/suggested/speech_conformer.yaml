# @package _global_
# What dataset=speech suggests for model=conformer, in place of its settings for recurrent models.
dataset:
  mels: 40
  stride: 4
  lookahead: 18  # the front end's 7 frames, and 12 for warping
  delay: 0
  suggests:
    hidden_size: 96
    num_layers: 3
    lr: 0.002
    epochs: 40
    tokens_per_step: 600
    window: 32
    channels: 24
    masking: {bands: 2, band_share: 0.15, span_frames: 8, span_every: 60}
    warping: {frames: 12, every: 40, features: 0.04}
