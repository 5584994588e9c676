#!/bin/bash
# Find where the storage stops scaling: run `tokenlane bench` on 1, 2, 4 ... and then all of the
# job's nodes, and print a row for each count. The arguments are those of `tokenlane bench`:
#
#     sbatch --nodes=16 --ntasks-per-node=8 --cpus-per-task=4 scaling.sbatch /data/web --seconds 60
#
# The table is in scaling-JOB.log, and the ranks' results are in scaling-JOB-NODES.jsonl.

#SBATCH --job-name=scaling
#SBATCH --ntasks-per-node=1
#SBATCH --time=01:00:00
#SBATCH --output=scaling-%j.log

set -euo pipefail
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # Since Slurm 22.05, srun does not inherit it.

counts=()
for ((nodes = 1; nodes < SLURM_JOB_NUM_NODES; nodes *= 2)); do
  counts+=("$nodes")
done
counts+=("$SLURM_JOB_NUM_NODES")

results=()
for nodes in "${counts[@]}"; do
  file=scaling-$SLURM_JOB_ID-$nodes.jsonl
  results+=("$file")
  # Each run has its own seed, so that it does not read what the last one left in the page cache.
  srun --kill-on-bad-exit --nodes="$nodes" --ntasks=$((nodes * SLURM_NTASKS_PER_NODE)) \
    tokenlane bench --json --seed="$nodes" "$@" >"$file"
done
tokenlane bench --merge "${results[@]}"
