#!/usr/bin/env bash
# Joins the shards of a study. If one is missing, it says so and fails.
#
#   sbatch slurm/merge.sbatch OUT
#SBATCH --job-name=pyspde-merge
#SBATCH --ntasks=1
#SBATCH --time=00:30:00
exec pyspde merge "${1:?give the output folder of the shards}"
