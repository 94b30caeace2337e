#!/usr/bin/env bash
# Trains on two nodes, and requeues itself until the run is finished. It takes a run's arguments:
#
#     sbatch examples/requeue.sbatch dataset=ptb dataset.root=/data/ptb
#
#SBATCH --nodes=2 --ntasks-per-node=1 --gpus-per-node=4 --cpus-per-task=16
#SBATCH --time=04:00:00 --requeue --open-mode=append

run=outputs/job-$SLURM_JOB_ID
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
mkdir -p "$run" && touch "$run/.started"

# Some versions of srun do not take the number of CPUs from sbatch.
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" \
    torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 4 \
    --rdzv-backend c10d --rdzv-endpoint "$head:29500" --rdzv-id "$SLURM_JOB_ID" \
    -m seqexp "$@" hydra.run.dir="$run" trainer.max_time=03:45:00 \
    trainer.threads=$((SLURM_CPUS_PER_TASK / 4))
code=$?

# torchrun does not pass exit code 75 on, so ask the run whether it stopped in order to go on.
# A start that fails early leaves the result of the start before, which must not count.
if [ "$run/result.json" -nt "$run/.started" ] && grep -q '^  "interrupted_by"' "$run/result.json" &&
    [ "${SLURM_RESTART_COUNT:-0}" -lt 100 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $code
