_target_: seqexp.tasks.ctc.CTC
infeasible: refuse  # or skip: training utterances with too few tokens for their labels
embedding_size: ${oc.select:dataset.suggests.embedding_size,null}  # where the input has symbols
masking:
  bands: 1          # bands of features masked in each utterance
  band_share: 0.15  # the most of the features in one band
  span_frames: 3    # the most frames in one masked span
  span_every: 20    # one span in each stretch of this many frames
warping:
  frames: 0     # perturbs speed, by reading each frame from up to this many later
  every: 50     # frames between two random leads
  features: 0.0  # perturbs frequency, by up to this share of the features
channels: 0  # of a convolutional front end on frames; 0 is none
