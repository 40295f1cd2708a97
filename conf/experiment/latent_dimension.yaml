# @package _global_
defaults:
  - override /dataset: mnist
  - override /operator: blur
study:
  _target_: latentinv.app.studies.latent_dimension.run
  dimensions: [2, 4, 8, 12, 16, 32, 64]
noise:
  std: 0.025
observations:
  count: 16
  split: validation
sampler:
  max_draws: 256
trainer:
  max_epochs: 20
  residual_steps: 400
objective: null
