# Needs the wandb extra. A key that is null takes the environment variable that is named beside it.
_target_: seqexp.loggers.wandb.Wandb
project: null   # WANDB_PROJECT, or else seqexp
entity: null    # WANDB_ENTITY, or else your default team
run_name: null  # WANDB_NAME, or else the name of the run's folder
group: null     # WANDB_RUN_GROUP, or else the name of the sweep's folder
tags: null      # WANDB_TAGS; a list, such as [baseline,paper]
mode: null      # WANDB_MODE, or else online; offline keeps the record for `wandb sync`
