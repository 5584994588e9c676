#!/bin/bash
# Share the passes over a run's data among many machines. The arguments are those of
# `tokenlane index`, and the cache must be on a file system that all the machines share:
#
#     job=$(sbatch --parsable --array=0-15 index.sbatch --recipe run.yaml)
#     sbatch --dependency=afterany:$job --array=0 index.sbatch --recipe run.yaml
#
# Each task takes its share of the files from the array's variables. The second job does whatever
# is left, as after a task that failed, and writes the index. Saved work is never done twice.

#SBATCH --job-name=index
#SBATCH --array=0-3
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --output=index-%A-%a.log
#SBATCH --open-mode=append

exec tokenlane index "$@"
