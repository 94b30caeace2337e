_target_: seqexp.tasks.heads.horizon.HorizonHead
suggests: {epochs: 5, min_steps: 400}  # a forecaster starts near the seasonal naive, and soon overfits
# Of a word, or at most of a categorical column.
embedding_size: ${oc.select:dataset.suggests.embedding_size,16}
# With none of these three, the next row alone is forecast, and there is no MASE.
horizon: null    # how many steps are forecast from each origin
quantiles: auto  # for the pinball loss; auto is [0.1,0.5,0.9] with a horizon; null is the squared error
season: null     # in steps, for the model, MASE and the seasonal naive; null looks for one in the training split
# With a horizon, null tests each series' last horizon from one origin, and validates on the one
# before. all tests the latest tenth of the rows from every origin; last never scores several.
origins: null
