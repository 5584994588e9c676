#!/bin/bash
# Tokenize one dataset on many machines. The arguments are those of `tokenlane tokenize`:
#
#     sbatch --array=0-15 --cpus-per-task=32 tokenize.sbatch \
#         /data/web /data/web-tokens --tokenizer openai-community/gpt2 --eos '<|endoftext|>'
#
# Each task takes its share of the shards from the array's variables, and the last to finish writes
# the index. If tasks fail or run out of time, submit the same line again: saved work is kept.
# The output folder must be on a file system that all the machines share.

#SBATCH --job-name=tokenize
#SBATCH --array=0-3
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --output=tokenize-%A-%a.log
#SBATCH --open-mode=append

exec tokenlane tokenize "$@"
