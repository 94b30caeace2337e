# @package _global_
# Pen paths with their text: HDF5 files beside char_dict.pkl, or IAM-OnDB's own tree.
defaults:
  - override /task: synthesis

dataset:
  _target_: seqexp.data.readers.handwriting.Handwriting
  root: null           # a folder or one HDF5 file; null is the stand-in
  encoding: utf-8-sig  # of IAM-OnDB's transcripts
  untranscribed: skip  # or keep, which suits task=pen: lines that have no text
  stride: null         # points in a token, where the text is the target; null leaves 4 tokens a character
  max_length: null     # drop training lines with more tokens (n points are n - 1 tokens)...
  truncate: false      # ...or cut them to that length
  holdout: 0.1         # the share of training writers that makes up a missing split
  suggests:
    {hidden_size: 96, num_layers: 1, dropout: 0.0, lr: 0.01, epochs: 8, tokens_per_step: 600, window: 24}
