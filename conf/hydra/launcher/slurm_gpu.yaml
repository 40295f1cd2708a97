# Set partition, account and timeout_min.
defaults:
  - slurm_cpu

gres: gpu:${trainer.devices}
mem_gb: 16
