_target_: seqexp.tasks.token_regression.TokenRegression
embedding_size: 16  # of each categorical column, at most
