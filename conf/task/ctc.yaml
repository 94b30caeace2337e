_target_: seqexp.tasks.heads.ctc.CTCHead
infeasible: refuse  # or skip: training utterances with too few tokens for their labels
beam: null          # prefixes kept by a beam search, such as 8; null or 1 is greedy search
embedding_size: ${oc.select:dataset.suggests.embedding_size,null}  # where the input has symbols
# These three are for frames, and are described in encoder/frames.yaml.
masking:
  bands: ${oc.select:dataset.suggests.masking.bands,1}
  band_share: ${oc.select:dataset.suggests.masking.band_share,0.15}
  span_frames: ${oc.select:dataset.suggests.masking.span_frames,3}
  span_every: ${oc.select:dataset.suggests.masking.span_every,20}
warping:
  frames: ${oc.select:dataset.suggests.warping.frames,0}
  every: ${oc.select:dataset.suggests.warping.every,50}
  features: ${oc.select:dataset.suggests.warping.features,0.0}
channels: ${oc.select:dataset.suggests.channels,0}
