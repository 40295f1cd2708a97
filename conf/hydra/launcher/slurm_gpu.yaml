# Set partition, account and timeout_min.
defaults:
  - slurm_cpu

gres: ${unless_given:'gpu:${trainer.devices}',gpus_per_node,gpus_per_task,gpus}
mem_gb: ${unless_given:16,mem_per_cpu,mem_per_gpu}
