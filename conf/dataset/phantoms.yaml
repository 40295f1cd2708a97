# @package _global_
dataset:
  _target_: latentinv.data.Phantoms
  size: 32
  count: 30000
model:
  latent_dim: 24
trainer:
  max_epochs: 35
  residual_steps: 600
  shift: 0
