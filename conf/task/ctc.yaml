_target_: seqexp.tasks.ctc.CTC
infeasible: refuse  # or skip: training utterances with too few tokens for their labels
beam: 1             # prefixes kept by the beam search; 1 is greedy search
embedding_size: ${oc.select:dataset.suggests.embedding_size,null}  # where the input has symbols
masking:
  bands: 1          # bands of features masked in each utterance
  band_share: 0.15  # the most of the features in one band
  span_frames: 3    # the most frames in one masked span
  span_every: 20    # one span in each stretch of this many frames
