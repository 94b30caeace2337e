_target_: seqexp.tasks.heads.decoder.DecoderHead
decoder_size: ${oc.select:dataset.suggests.decoder_size,64}
attention_size: 64
beam: 4                # 1 is greedy search
labels_per_token: 1.0  # a transcript has at most this many labels for each input token
ctc_weight: 0.0        # the share of the loss that is CTC's, below 1; 0.3 is usual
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
