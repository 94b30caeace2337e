# @package _global_
# TIDIGITS's own tree, or feature pickles with digit labels. The keys are as in speech.yaml.
defaults:
  - override /task: ctc

dataset:
  _target_: seqexp.data.readers.tidigits.Tidigits
  root: null
  unit: null
  bpe_size: 500
  sample_rate: null
  full_scale: null
  features: mfcc
  mels: 40
  mfccs: 13
  normalise: mean_variance
  compact: true
  lookahead: 12
  stride: 2
  delay: 0
  max_length: null
  max_label_length: null
  holdout: 0.1
  suggests:
    {hidden_size: 128, num_layers: 2, dropout: 0.1, lr: 0.005, epochs: 10, tokens_per_step: 800, window: 16,
     masking: {bands: 1, band_share: 0.15, span_frames: 3, span_every: 20}}
