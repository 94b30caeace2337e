# @package _global_
# Sentences with a tag for each word: CoNLL-U, columns as in CoNLL-2003, or lists in JSON Lines or Parquet.
defaults:
  - override /task: tagging
  - override /encoder: words_and_characters

dataset:
  _target_: seqexp.data.readers.tagged.Tagged
  root: null            # a file, or a folder of train, dev and test files; null is the stand-in
  # A CoNLL-U name such as xpos, or a number from 1. null is form and upos, or the first and the last.
  columns: {word: null, tag: null}
  encoding: utf-8-sig
  lowercase: true       # of the word embeddings; spellings keep their case
  min_count: 1          # rarer training words become <unk>
  max_vocabulary: null
  label_separator: null  # within a set of tags; null is the first of | ; , that occurs
  max_length: null      # drop training sentences with more words...
  truncate: false       # ...or cut them to that length
  holdout: 0.1          # the share of training documents or sentences that makes up a missing split
  suggests:
    {hidden_size: 128, num_layers: 1, dropout: 0.3, lr: 0.005, epochs: 10, tokens_per_step: 400, window: 16,
     embedding_size: 64, monitor: accuracy}
