seed: 0
checkpoint: null
cache: outputs/priors
objective: psnr
calibration_examples: 0
baselines:
- tikhonov
baseline:
  tsvd:
    cutoff: validation
  tikhonov:
    weight: validation
    penalty: null
  tv:
    weight: validation
  fbp:
    filter: validation
  gaussian:
    path: null
    order: null
simulation: null
export: []
study:
  _target_: latentinv.app.studies.inversion.run
model:
  _target_: latentinv.priors.networks.MLP
  latent_dim: 2
  latent_std: 1.0
  hidden:
  - 8
trainer:
  accelerator: auto
  devices: 1
  precision: auto
  max_epochs: 40
  max_steps: null
  batch_size: 256
  learning_rate: 0.003
  shift: 0
  residual_steps: 20
  keep_examples: true
  seed: 0
dataset:
  _target_: latentinv.data.Phantoms
  size: 6
  count: 300
prior:
  covariance: local
operator:
  _target_: latentinv.operators.Tomography
  angles: 6
  detectors: null
noise:
  _target_: latentinv.app.factories.white_noise
  std: 0.1
  simulated_std: 0.1
observations:
  count: 2
  step: 1
  split: test
  shards: 1
  shard: 0
sampler:
  _target_: latentinv.samplers.Langevin
  chains: 4
  max_draws: 16
  step_size: null
  anneal: true
logger:
  mode: disabled
