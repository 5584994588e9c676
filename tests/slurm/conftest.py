from slurm_cluster import slurm  # noqa: F401
