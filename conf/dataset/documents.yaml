# @package _global_
# Labelled documents, in tables or in a folder for each class. A token is a sentence.
defaults:
  - override /task: hierarchical

dataset:
  _target_: seqexp.data.readers.documents.Documents
  root: null            # a table or a folder; null is the stand-in
  columns: {id: null, text: null, label: null, split: null, source: null}  # null tries usual names
  encoding: utf-8-sig
  decimal: null         # point or comma, where numeric labels leave it in doubt
  ordinal: null         # true for scores, false for classes; null takes numbers as scores
  order: null           # makes word labels scores, as in [low,medium,high]
  paragraphs: line      # what ends one: line, blank_line (for wrapped text) or none
  language: en          # whose rules find the ends of sentences
  lowercase: true
  # Rarer training words become <unk>. Unless you set it, it is chosen from the data (auto).
  min_count: ${dataset.suggests.min_count}
  max_vocabulary: null
  max_words: 100        # a longer sentence is divided into several
  label_separator: null  # within a set of labels; null is the first of | ; , that occurs
  similar_labels: null  # merge or keep labels that differ only in punctuation; null asks
  max_length: null      # drop training documents with more sentences...
  truncate: false       # ...or cut them to that length
  holdout: 0.1          # the share of the training sources that makes up a missing split
  suggests:
    {hidden_size: 64, num_layers: 1, dropout: 0.2, lr: 0.005, epochs: 6, tokens_per_step: 160, window: 4,
     embedding_size: 64, min_steps: 1000, min_count: 3,
     embedding_dropout: "${oc.select:model.dropout,0.0}",
     word_dropout: "${oc.select:model.suggests.word_dropout,0.1}",
     filters: 96, bag_of_words: 32, bag_size: "${oc.select:model.bag_size,null}"}
