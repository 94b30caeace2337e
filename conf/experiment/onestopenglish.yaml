# @package _global_
# Reading levels of OneStopEnglish. There are 396 training texts, so the model is kept from
# learning their topics by heart: it sees only the commonest words, and those through much noise.
defaults:
  - override /dataset: documents
  - override /model: lstm
  - override /batching: padded

dataset:
  root: ???
  max_vocabulary: 300
  suggests:
    {hidden_size: 32, dropout: 0.3, lr: 0.02, epochs: 5, tokens_per_step: 280}
task:
  embedding_size: 32
  word_dropout: 0.3
trainer:
  refit: false
  significance: null
