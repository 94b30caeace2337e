_target_: seqexp.tasks.forecasting.Forecasting
embedding_size: 16  # of each categorical column, at most
