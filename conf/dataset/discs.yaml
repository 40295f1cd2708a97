# @package _global_
dataset:
  _target_: latentinv.data.Discs
  size: 128
  count: 6000
  spatial_dims: 2
model:
  latent_dim: ${by_family:${by_size:64,512},null}
trainer:
  max_steps: 11000
  residual_steps: 800
  flips: true
  rotations: true
