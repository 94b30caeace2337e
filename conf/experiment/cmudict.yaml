# @package _global_
# From a word's spelling to its phones. A word is wrong if any phone is, which is `ser` here.
defaults:
  - override /dataset: pairs
  - override /model: bilstm
  - override /batching: bucketed

dataset:
  root: ???
  suggests:
    {hidden_size: 192, num_layers: 2, dropout: 0.1, lr: 0.003, epochs: 8, tokens_per_step: 1500, decoder_size: 256}
encoder:
  embedding_dropout: 0.0
trainer:
  refit: false
  monitor: ser
