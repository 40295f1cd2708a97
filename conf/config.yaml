defaults:
  - _self_
  - model: auto
  - trainer: default
  # The data set comes after these two, so that it can choose their defaults.
  - dataset: phantoms
  - prior: residual
  - operator: tomography
  - operator@simulation: null
  - noise: white
  - observations: simulated
  - sampler: langevin
  - logger: wandb
  - experiment: null
  - override hydra/help: latentinv
  - override hydra/job_logging: none

seed: 0
dry_run: false
checkpoint: null
trust: []
algebra: auto
cache: outputs/priors
objective: psnr
calibration_examples: 0
baselines: ${by_dims:${oc.select:dataset.spatial_dims,2},${by_family:[minimum_norm,tsvd,tikhonov,fbp,gaussian],[tikhonov,fbp]},[richardson_lucy]}
baseline:
  tsvd:
    cutoff: validation
  tikhonov:
    weight: validation
    penalty: null
  tv:
    weight: validation
  dpir:
    weight: validation
    max_steps: null
  unet:
    max_steps: null
    stages: null
  external: {}
  richardson_lucy:
    iterations: validation
  fbp:
    filter: validation
  gaussian:
    path: null
    order: null
simulation: null
uncertain:
  start: null
  spread: null
  simulated: null
model_error: auto
export: []
study:
  _target_: latentinv.app.studies.inversion.run

hydra:
  run:
    dir: outputs/runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
  # A job writes .hydra/ itself, once it knows that the folder holds no other run.
  output_subdir: null
  job:
    chdir: false
  callbacks:
    optimisation:
      _target_: latentinv.app.optimisation.PrepareOptuna
    freeze:
      _target_: latentinv.app.sweep.Freeze
