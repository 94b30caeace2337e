# @package _global_
# Audio in the usual corpus layouts, which docs/speech.md lists, or feature pickles.
defaults:
  - override /task: ctc

dataset:
  _target_: seqexp.data.readers.speech.Speech
  root: null                # a manifest or a folder; null is the stand-in
  train_sets: null          # a name or a list, such as train-clean-100; null goes by the names
  valid_sets: null
  test_sets: null
  audio_root: null          # where relative audio paths start; null looks in and above the listing's folder
  # null tries usual names, and false leaves a column unused. label is for task=classification and the like.
  columns:
    {path: null, text: null, id: null, speaker: null, split: null, label: null,
     start: null, end: null, duration: null, channel: null}
  time_unit: null           # of start and end: seconds, milliseconds or samples; null goes by the columns
  decimal: null             # point or comma, where a manifest's times leave it in doubt
  encoding: utf-8-sig       # of manifests and transcripts
  unit: null                # word, char or bpe; null is whichever suits the training transcripts
  bpe_size: 500             # the most subwords, single characters included
  normalise_text: false     # true, or some of [unicode, case, punctuation]; references change too
  sample_rate: null         # resample to this; null is the lowest rate in training, but for strays
  full_scale: null          # divides float files that go far beyond 1, such as 32768; null refuses them
  features: logmel          # or mfcc: cepstra with their first and second differences
  mels: 24
  mfccs: 13
  normalise: mean_variance  # mean_variance, mean or none, by the training split; or utterance or speaker
  compact: true             # cache each frame once, in half precision; false caches float32 tokens
  lookahead: 12             # later frames stacked onto each token
  stride: 2                 # frames from one token to the next
  delay: 10                 # tokens that the model hears before it may answer; keep windows much longer
  label_separator: null  # within a set of labels; null is the first of | ; , that occurs
  similar_labels: null  # merge or keep labels that differ only in punctuation; null asks
  max_length: null          # drop training utterances with more tokens...
  max_label_length: null    # ...or with more labels
  holdout: 0.1              # the share of training speakers that makes up a missing split
  suggests:
    {hidden_size: 128, num_layers: 2, dropout: 0.1, lr: 0.005, epochs: 20, tokens_per_step: 1000, window: 48,
     masking: {bands: 1, band_share: 0.15, span_frames: 3, span_every: 20}}
