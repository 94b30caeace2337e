# Frames of speech or of a piano roll, with noise in training.
_target_: seqexp.tasks.encoders.frames.FrameEncoder
masking: {bands: 1, band_share: 0.15, span_frames: 3, span_every: 20}  # as in task/ctc.yaml
dropout: 0.0  # on single features
