# @package _global_
# Sparse-angle CT on 8-bit slices. Give dataset.path and dataset.test_path.
defaults:
  - override /dataset: files

trainer:
  batch_size: ${by_size:256,32}
  residual_steps: 1000
sampler:
  max_draws: 128
operator:
  angles: 8
noise:
  # A quarter of the value range.
  std: ${oc.select:observations.default_level,63.75}
observations:
  count: 100
  step: 4
baselines: [minimum_norm, tsvd, tikhonov, tv, fbp, gaussian, autoencoder]
