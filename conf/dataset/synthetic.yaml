# @package _global_
# Generated problems with known answers, which docs/synthetic.md describes.
defaults:
  - override /task: tagging
  - override /encoder: words

dataset:
  _target_: seqexp.data.readers.synthetic.Synthetic
  root: null    # null generates the sequences; or text files with one on each line
  kind: parity  # parity, recall, copy or delayed
  items: 4      # the pairs to recall, or the values to copy; a short sequence has as many as fit
  symbols: 16   # how many different values they are drawn from, and keys too
  # One length or [shortest,longest], between which lengths are uniform.
  train_lengths: null  # null is from the shortest that fits all items to 32 more
  valid_lengths: null  # null is as in training
  test_lengths: null   # null is from the longest in training to four times that
  train_sequences: 10000
  valid_sequences: 500
  test_sequences: 1000
  train_prefixes: true  # parity: training asks at every bit; validation and test only at the last
  seed: 0       # of the sequences; the run's seed does not change them
  max_length: null
  truncate: false
  holdout: 0.1  # the share of a file's sequences that makes up a missing split
  suggests:
    {hidden_size: 64, num_layers: 1, dropout: 0.0, lr: 0.01, epochs: 10, tokens_per_step: 1024, window: 32,
     embedding_size: 32, embedding_std: 1.0, monitor: accuracy}
