# Frames of speech or of a piano roll, with noise in training.
_target_: seqexp.tasks.encoders.frames.FrameEncoder
masking:  # as in task/ctc.yaml, whose values these follow
  bands: ${oc.select:task.masking.bands,1}
  band_share: ${oc.select:task.masking.band_share,0.15}
  span_frames: ${oc.select:task.masking.span_frames,3}
  span_every: ${oc.select:task.masking.span_every,20}
dropout: 0.0  # on single features
