# Frames of speech or of a piano roll, with noise in training. The values follow the task's, or else the dataset's.
_target_: seqexp.tasks.encoders.frames.FrameEncoder
masking:
  # Bands of features masked in each sequence, and the most of the features in one band.
  bands: ${oc.select:task.masking.bands,${oc.select:dataset.suggests.masking.bands,1}}
  band_share: ${oc.select:task.masking.band_share,${oc.select:dataset.suggests.masking.band_share,0.15}}
  # The most frames in one masked span. There is one span in each stretch of span_every frames.
  span_frames: ${oc.select:task.masking.span_frames,${oc.select:dataset.suggests.masking.span_frames,3}}
  span_every: ${oc.select:task.masking.span_every,${oc.select:dataset.suggests.masking.span_every,20}}
warping:
  # Perturbs speed: a frame is read from up to this many later, with a new random lead every so many frames.
  frames: ${oc.select:task.warping.frames,${oc.select:dataset.suggests.warping.frames,0}}
  every: ${oc.select:task.warping.every,${oc.select:dataset.suggests.warping.every,50}}
  # Perturbs frequency, by up to this share of the features.
  features: ${oc.select:task.warping.features,${oc.select:dataset.suggests.warping.features,0.0}}
# Of the convolutional front end; 0 is none.
channels: ${oc.select:task.channels,${oc.select:dataset.suggests.channels,0}}
dropout: 0.0  # on single features
