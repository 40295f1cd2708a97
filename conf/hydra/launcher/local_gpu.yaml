# Jobs share this machine's GPUs, or those that CUDA_VISIBLE_DEVICES names.
# Without gpus_per_node, submitit hides them all.
defaults:
  - local

gpus_per_node: ${trainer.devices}
cpus_per_task: 4
