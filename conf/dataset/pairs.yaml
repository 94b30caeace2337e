# @package _global_
# A table of texts, each with a target text or a label. Rows with one source are several references.
defaults:
  - override /task: seq2seq
  - override /encoder: words

dataset:
  _target_: seqexp.data.readers.pairs.Pairs
  root: null            # a table, or a folder of train, dev and test files; null is the stand-in
  # null tries usual names. The source may be a list of columns. For a parallel corpus, give two languages.
  columns: {source: null, target: null, id: null, split: null, group: null}
  header: true          # false reads lines of a source, a tab and a target
  encoding: utf-8-sig
  unit: null            # word or char; null is word if most sources have several
  target_unit: null     # likewise, for the targets
  lowercase: false      # of the sources
  min_count: 1          # rarer training tokens of the sources become <unk>
  max_vocabulary: null
  label_separator: null  # within a set of labels; null is the first of | ; , that occurs
  similar_labels: null  # merge or keep labels that differ only in punctuation; null asks
  max_length: null      # drop training sources with more tokens...
  truncate: false       # ...or cut them to that length, unless the target is a text
  holdout: 0.1          # the share of training sources that makes up a missing split
  suggests:
    {hidden_size: 128, num_layers: 1, dropout: 0.1, lr: 0.005, epochs: 10, tokens_per_step: 512, window: 16,
     embedding_size: 64, decoder_size: 128, min_steps: "${oc.select:model.suggests.min_steps,null}",
     bag_of_words: 64, bag_size: "${oc.select:model.bag_size,null}"}
