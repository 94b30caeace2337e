_target_: seqexp.tasks.seq2seq.Seq2Seq
decoder_size: ${oc.select:dataset.suggests.decoder_size,64}
attention_size: 64
beam: 4                # 1 is greedy search
labels_per_token: 1.0  # a transcript has at most this many labels for each input token
ctc_weight: 0.0        # the share of the loss that is CTC's, below 1; 0.3 is usual
embedding_size: ${oc.select:dataset.suggests.embedding_size,null}  # where the input has symbols
masking: {bands: 1, band_share: 0.15, span_frames: 3, span_every: 20}  # as in ctc.yaml
