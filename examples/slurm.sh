#!/bin/bash
#SBATCH --job-name=fasttri
#SBATCH --nodes=1
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#
# sbatch slurm.sh run.toml out
# The run writes a checkpoint and exits five minutes before the time limit; the job is requeued.

fasttri run "$1" -o "$2" --max-time 00:55:00
status=$?
# Exit status 3 means checkpointed but unfinished. The restart limit stops a non-converging run.
if [ "$status" = 3 ] && [ "${SLURM_RESTART_COUNT:-0}" -lt 20 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
