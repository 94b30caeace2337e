# @package _global_
# Parity, trained on lengths 3 to 40 and tested on 40 to 256, after Grazzi et al. (2025).
# Validation and test score only the last bit of each string.
defaults:
  - override /dataset: synthetic
  - override /batching: packed

dataset:
  kind: parity
  train_lengths: [3, 40]
  valid_lengths: [40, 256]  # other strings than the test's, so that the best checkpoint generalises
  test_lengths: [40, 256]
  test_sequences: 2000
  # From large embeddings, DeltaNet learns the training lengths but errs on the longest strings.
  suggests: {hidden_size: 32, epochs: 3, embedding_std: null}
batching:
  batch_size: 32
optim:
  lr: 0.01

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: lstm,deltanet,parity/deltanet_negative
      seed: 0,1,2
