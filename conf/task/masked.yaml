_target_: seqexp.tasks.heads.masked.MaskedHead
suggests: {normalise: mean_variance}  # an utterance's own mean would tell of its hidden frames
share: 0.15  # of the tokens that are hidden
span: null   # tokens hidden together; null is 1 symbol or sentence, 3 table rows, or about 10 frames
guard: null  # frames blanked on each side of a span; null is as many as may share its signal
# Of a word, or at most of a categorical column.
embedding_size: ${oc.select:dataset.suggests.embedding_size,16}
# Frames get no augmentation, which would move them away from their targets. The encoder still
# sets aside the frames for warping, so that its weights fit a task that warps.
masking: {bands: 0, band_share: 0.0, span_frames: 0, span_every: 50}
warping:
  frames: ${oc.select:dataset.suggests.warping.frames,0}
  every: 1000000000
  features: 0.0
