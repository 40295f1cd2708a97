# Jobs run side by side on this machine, as many at a time as its cores allow.
defaults:
  - submitit_local

cpus_per_task: 1
# The wait for a free core counts too.
timeout_min: 100000
