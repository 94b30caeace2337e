# @package _global_
# Numeric sequences: .npz, HDF5, MATLAB, UEA (.ts) or UCR files, or a folder of .npy files.
defaults:
  - override /task: classification

dataset:
  _target_: seqexp.data.readers.arrays.Arrays
  root: null           # a file or a folder; null is the stand-in
  # What the file calls each array; null is the name on the left. All but values may be absent.
  names:
    {values: null, lengths: null, labels: null, tags: null, times: null, ids: null, groups: null, splits: null}
  symbols: false       # true takes the values as ids to embed, as task=lm always does
  forecast: null       # for task=forecasting: columns, from 0; null is all that change
  split_by: null       # time holds out the latest rows, and id whole series; null is time for forecasting
  fill_gaps: true      # forecasting takes a regular series' absent times as missing; false counts rows
  own_scale: true      # forecasting scales each series by its own past; false scales a column as one
  unlabelled: -100     # a label or tag with this value, or NaN, is masked
  encoding: utf-8-sig  # of text files, such as a folder's labels.csv
  label_separator: null  # within a set of labels; null is the first of | ; , that occurs
  similar_labels: null  # merge or keep labels that differ only in punctuation; null asks
  max_length: null     # drop training sequences with more tokens...
  truncate: false      # ...or cut them to that length
  holdout: 0.1         # the share of training groups, sequences or rows that makes up a missing split
  suggests:
    {hidden_size: 64, num_layers: 1, dropout: 0.1, lr: 0.005, tokens_per_step: 1024, window: 32, input_dropout: 0.2,
     epochs: "${oc.select:task.suggests.epochs,10}", min_steps: "${oc.select:task.suggests.min_steps,1000}"}
