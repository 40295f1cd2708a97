# Jobs share this machine's first GPUs. Without this setting, submitit hides them all.
defaults:
  - local

gpus_per_node: ${trainer.devices}
cpus_per_task: 4
