#!/bin/bash
# Train on many nodes for longer than one time limit. Give a Python script and its arguments:
#
#     sbatch --nodes=4 --ntasks-per-node=8 --gpus-per-node=8 --cpus-per-task=8 \
#         examples/slurm/train.sbatch examples/train.py /data/web /scratch/run
#
# Five minutes before the limit the script gets SIGUSR1. It must then save a checkpoint and exit
# with status 0, and resume from that when it next starts. The job goes back into the queue.
# When the job is preempted the script gets SIGTERM, and must do the same.
# To stop and go on later, with any number of nodes, cancel the job and submit it again.

#SBATCH --job-name=train
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --output=train-%j.log
#SBATCH --open-mode=append

set -euo pipefail
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # Since Slurm 22.05, srun does not inherit it.

# The ranks meet on the job's first node. The port differs between jobs that share that node.
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
MASTER_ADDR=$(scontrol show node "$first" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
export MASTER_ADDR
export MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

# One task for each GPU, with the variables that torchrun would set. With no launcher in between,
# signals reach the script itself, and it has as long to save as Slurm allows.
srun --kill-on-bad-exit bash -c '
  export RANK=$SLURM_PROCID WORLD_SIZE=$SLURM_STEP_NUM_TASKS LOCAL_RANK=$SLURM_LOCALID
  exec python -u "$@"' task "$@" &
step=$!

out_of_time=false
trap 'out_of_time=true; kill -USR1 "$step" || true' USR1
# When Slurm ends the job, the tasks get SIGTERM too. Let them save; Slurm decides on a requeue.
trap 'out_of_time=false' TERM

# A signal cuts `wait` short, so only a `wait` after the step's end gives its status.
while kill -0 "$step" 2>/dev/null; do
  wait "$step" || true
done
status=0
wait "$step" || status=$?

# In a partition's GraceTime only the tasks get SIGTERM. To Slurm the job is still running, and if
# it ended now it would count as finished.
in_grace_time() {
  [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --states=RUNNING --Format=PreemptTime) == *[0-9]* ]]
}

if in_grace_time || { $out_of_time && ((status == 0)); }; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
