# @package _global_
# A simulated Hawkes process. Its own loss is reported as true_loss.
defaults:
  - override /task: lognormal

dataset:
  _target_: seqexp.data.readers.hawkes.Hawkes
  root: null      # null simulates; or files of events that the process below made
  base_rate: 0.2
  branching: 0.8  # the mean number of events that one event causes
  decay: 1.0      # the rate at which an event's effect fades
  end: 100.0      # sequences are observed from 0 to this
  train_sequences: 1000
  valid_sequences: 200
  test_sequences: 500
  max_length: null
  truncate: false
  holdout: 0.1
  suggests:
    {hidden_size: 32, num_layers: 1, dropout: 0.0, lr: 0.01, epochs: 10, tokens_per_step: 1024, window: 32}
