# @package _global_
dataset:
  _target_: latentinv.data.Phantoms
  size: 32
  count: ${by_size:30000,null}
  spatial_dims: 2
model:
  latent_dim: ${by_family:${by_size:24,128},null}
trainer:
  max_epochs: ${by_size:28,null}
  residual_steps: ${by_size:360,600}
  shift: 0
  flips: ${by_size:false,true}
  rotations: ${by_size:false,true}
