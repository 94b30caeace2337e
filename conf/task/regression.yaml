_target_: seqexp.tasks.regression.Regression
embedding_size: 16  # of each categorical column, at most
