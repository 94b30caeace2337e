_target_: seqexp.tasks.rmtpp.RMTPP
mark_size: 32  # of the marks' embedding
