# hydra/launcher=slurm: each job gets a node to itself, with one GPU. Needs the slurm extra.
defaults:
  - submitit_slurm

gpus_per_node: 1  # null on a partition without GPUs
timeout_min: 130  # a little over timeout_seconds, so that a job that hangs still writes its result
mem_gb: 0  # all of the node's; exclusive alone leaves the site's default limit in force
additional_parameters:
  exclusive: true
