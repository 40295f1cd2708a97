# @package _global_
defaults:
  - override /dataset: mnist
study:
  _target_: latentinv.app.studies.compressed_sensing.run
  counts: [10, 25, 50, 100, 200, 400, 750]
noise:
  std: 0.01
observations:
  count: 16
sampler:
  max_draws: 256
objective: null
