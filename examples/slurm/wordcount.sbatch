#!/bin/sh
#SBATCH --job-name=wordcount
#SBATCH --nodes=3
#SBATCH --cpus-per-task=2
#SBATCH --no-kill
# Submit from examples/wordcount: sbatch ../slurm/wordcount.sbatch INPUT OUTPUT
# With --no-kill, the allocation and the job outlive a node.
exec mr-master --slurm -m map.sh -r reduce.py -R auto -i "$1" -o "$2"
