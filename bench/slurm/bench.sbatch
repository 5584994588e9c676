#!/bin/bash
# Measure the loader with every rank of a job reading at once, and print a row for each rank.
# The arguments are those of `tokenlane bench`. Give a task to each GPU that the trainer will use:
#
#     sbatch --nodes=4 --ntasks-per-node=8 --cpus-per-task=4 bench.sbatch /data/web --seconds 60
#
# The table is in bench-JOB.log, and the ranks' results are in bench-JOB.jsonl.

#SBATCH --job-name=bench
#SBATCH --time=00:30:00
#SBATCH --output=bench-%j.log

set -euo pipefail
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # Since Slurm 22.05, srun does not inherit it.

results=bench-$SLURM_JOB_ID.jsonl
srun --kill-on-bad-exit tokenlane bench --json "$@" >"$results"
tokenlane bench --merge "$results"
