# @package _global_
# The Penn Treebank in Mikolov's split. The keys are as in text.yaml.
defaults:
  - override /task: lm

dataset:
  _target_: seqexp.data.readers.text.Text
  root: null
  encoding: utf-8-sig
  format: null
  document: line
  text_column: text
  token_dtype: null
  unit: word
  bpe_size: 8192
  tokenizer: null
  min_count: 1
  max_vocabulary: null
  skip_blank_lines: false
  max_length: null
  truncate: false
  holdout: 0.1
  split_at: null
  context: null
  valid_context: ${.context}
  test_context: ${.context}
  suggests:
    {hidden_size: 128, num_layers: 1, dropout: 0.2, lr: 0.01, epochs: 5, tokens_per_step: 640, window: 20,
     embedding_size: "${oc.select:model.hidden_size,128}", embedding_dropout: "${oc.select:model.dropout,0.0}"}
