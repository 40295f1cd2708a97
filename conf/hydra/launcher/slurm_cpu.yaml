# Set partition, account and timeout_min.
defaults:
  - submitit_slurm

name: latentinv
cpus_per_task: 4
mem_gb: 4
timeout_min: 60
# A job that runs out of time is queued again, and goes on where it was.
max_num_timeout: 100
# Work is saved as it goes, so the warning need not come early.
signal_delay_s: 30
array_parallelism: 64
