# Set partition, account and timeout_min.
defaults:
  - submitit_slurm

name: latentinv
# Slurm refuses two ways of asking for one resource, so these give way to the others.
cpus_per_task: ${unless_given:4,cpus_per_gpu}
mem_gb: ${unless_given:4,mem_per_cpu,mem_per_gpu}
timeout_min: 60
# A job that runs out of time is queued again, and goes on where it was.
max_num_timeout: 100
# Work is saved as it goes, so the warning need not come early.
signal_delay_s: 30
array_parallelism: 64
