# Frames of speech or of a piano roll, with noise in training. The values follow the task's, if it has any.
_target_: seqexp.tasks.encoders.frames.FrameEncoder
masking:
  bands: ${oc.select:task.masking.bands,1}               # bands of features masked in each sequence
  band_share: ${oc.select:task.masking.band_share,0.15}  # the most of the features in one band
  span_frames: ${oc.select:task.masking.span_frames,3}   # the most frames in one masked span
  span_every: ${oc.select:task.masking.span_every,20}    # one span in each stretch of this many frames
warping:
  frames: ${oc.select:task.warping.frames,0}        # perturbs speed: a frame is read from up to this many later
  every: ${oc.select:task.warping.every,50}         # frames between two random leads
  features: ${oc.select:task.warping.features,0.0}  # perturbs frequency, by up to this share of the features
channels: ${oc.select:task.channels,0}  # of the convolutional front end; 0 is none
dropout: 0.0  # on single features
