# Needs the mlflow extra. A key that is null takes the environment variable that is named beside it.
_target_: seqexp.loggers.mlflow.MLflow
tracking_uri: null  # MLFLOW_TRACKING_URI, or else mlflow.db in the working directory
experiment: null    # MLFLOW_EXPERIMENT_NAME or MLFLOW_EXPERIMENT_ID, or else seqexp
run_name: null      # null is the name of the run's folder
group: null         # the tag `group`; null is the name of the sweep's folder
tags: null          # a dict, such as {stage:paper}
