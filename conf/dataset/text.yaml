# @package _global_
# Any plain text, a sequence a line.
defaults:
  - override /task: lm

dataset:
  _target_: seqexp.data.readers.text.Text
  root: null               # a file, or a folder of them; null is the stand-in
  encoding: utf-8-sig
  unit: word               # or char
  min_count: 2             # rarer training tokens become <unk>, which is thus learned too
  max_vocabulary: null
  skip_blank_lines: false  # false gives each its end token, as WikiText's counts do
  max_length: null         # drop training lines with more tokens...
  truncate: false          # ...or cut them to that length
  holdout: 0.1             # the share of the training text that makes up a missing split
  suggests:
    {hidden_size: 128, num_layers: 1, dropout: 0.2, lr: 0.01, epochs: 5, tokens_per_step: 640, window: 20}
