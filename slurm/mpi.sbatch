#!/usr/bin/env bash
# One study over many nodes. Before the time limit it saves its work and goes back in the queue.
#
#   sbatch slurm/mpi.sbatch STUDY.toml OUT [options of pyspde run]
#
# Submit with pyspde on PATH. Options to sbatch override the lines below. If srun's default does
# not suit your MPI, export SLURM_MPI_TYPE: pmi2 for MPICH, pmix for Open MPI.
#SBATCH --job-name=pyspde
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=32
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
study=${1:?give a study file and an output folder}
out=${2:?give an output folder}

# Some versions of srun do not inherit --cpus-per-task. Without --kill-on-bad-exit, a rank that
# is killed leaves the others waiting.
srun --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
  pyspde run "$study" --out "$out" "${@:3}"
status=$?
if [ "$status" = 75 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
