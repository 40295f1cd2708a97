seed: 0
checkpoint: null
cache: outputs/priors
objective: psnr
calibration_examples: 0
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
observations:
  count: 2
  split: test
sampler:
  _target_: latentinv.samplers.Langevin
  chains: 4
  max_draws: 16
  step_size: null
  anneal: true
logger:
  mode: disabled
