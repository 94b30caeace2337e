# @package _global_
# What dataset=speech suggests for model=conformer, in place of its settings for recurrent models.
dataset:
  mels: 40
  # A stream cannot be normalised by its whole utterance, and nor can frames that are to be masked.
  normalise: ${oc.select:task.suggests.normalise,${oc.select:'dataset.suggests.normalise.causal_${model.causal}'}}
  stride: 4
  lookahead: 18  # the front end's 7 frames, and 12 for warping
  delay: 0
  suggests:
    hidden_size: 96
    num_layers: 3
    context: 8  # with little data, attention over the whole utterance overfits
    kernel_size: 9
    lr: 0.003
    epochs: 50
    tokens_per_step: 600
    window: 32
    channels: 24
    normalise: {causal_False: utterance, causal_True: mean_variance}
    masking: {bands: 2, band_share: 0.15, span_frames: 8, span_every: 60}
    warping: {frames: 12, every: 40, features: 0.06}
