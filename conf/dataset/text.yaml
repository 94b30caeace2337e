# @package _global_
# Text for a language model: plain files, JSON Lines, Parquet, or token files.
defaults:
  - override /task: lm

dataset:
  _target_: seqexp.data.readers.text.Text
  root: null               # a file, or a folder of them; null is the stand-in
  encoding: utf-8-sig
  format: null             # text, jsonl, parquet or tokens; null goes by the files' names
  document: line           # what a sequence of plain text is: a line, or a whole file
  text_column: text        # of JSON Lines and Parquet
  token_dtype: null        # of token files; null is uint16, and asks if they look otherwise
  unit: word               # or char, which collapses white space; or the lossless byte or bpe
  bpe_size: 8192           # the most tokens that bpe has
  tokenizer: null          # in place of unit: a tokenizer.json, or a Hugging Face name
  min_count: 2             # rarer training words or characters become <unk>, which is thus learned too
  max_vocabulary: null
  skip_blank_lines: false  # false gives each its end token, as WikiText's counts do
  max_length: null         # drop training lines with more tokens...
  truncate: false          # ...or cut them to that length
  holdout: 0.1             # the share of the training text that makes up a missing split
  split_at: null           # or where each missing split begins in that text, as in [0.88, 0.9]
  context: null            # cut training sequences into pieces of this many tokens, losing none
  valid_context: ${.context}  # likewise; null scores sequences whole
  test_context: ${.context}
  suggests:
    {hidden_size: 128, num_layers: 1, dropout: 0.2, lr: 0.01, epochs: 5, tokens_per_step: 640, window: 20,
     embedding_size: "${oc.select:model.hidden_size,128}", embedding_dropout: "${oc.select:model.dropout,0.0}"}
