#!/usr/bin/env bash
# Strong and weak scaling of a study, inside one allocation. Submit it from the checkout.
#
#   sbatch --ntasks=256 slurm/scaling.sbatch STUDY.toml OUT [options of scripts/scaling.py]
#
# Without --ranks, the counts double from 1 up to the allocation's. See mpi.sbatch for
# SLURM_MPI_TYPE.
#SBATCH --job-name=pyspde-scaling
#SBATCH --ntasks=64
#SBATCH --exclusive
#SBATCH --time=02:00:00
set -eu
study=${1:?give a study file and an output folder}
out=${2:?give an output folder}

ranks=()
for ((count = 1; count < SLURM_NTASKS; count *= 2)); do
  ranks+=("$count")
done
exec python scripts/scaling.py "$study" --out "$out" --ranks "${ranks[@]}" "$SLURM_NTASKS" \
  --launcher 'srun --kill-on-bad-exit --cpus-per-task=1 -n' "${@:3}"
