#!/usr/bin/env bash
# One shard of a study, with no MPI. slurm/submit-array submits an array of these and the merge.
#
#   sbatch --array=3 slurm/array.sbatch SHARDS STUDY.toml OUT    # shard 3 alone, again
#SBATCH --job-name=pyspde-shard
#SBATCH --ntasks=1
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
shards=${1:?give the number of shards, a study file and an output folder}
study=${2:?give a study file}
out=${3:?give an output folder}

srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  pyspde run "$study" --out "$out" --shard "$SLURM_ARRAY_TASK_ID/$shards"
status=$?
if [ "$status" = 75 ]; then
  scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
fi
exit "$status"
