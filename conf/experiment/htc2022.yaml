# @package _global_
# Measured scans of the Helsinki Tomography Challenge 2022. Give observations.path.
defaults:
  - override /dataset: discs
  - override /observations: file

study:
  _target_: latentinv.app.studies.htc2022.run
  span: null
  starts: [0]
noise:
  # In mm of acrylic. The smooth errors of the model come on top.
  std: 0.25
sampler:
  chains: 12
  max_draws: 4
  cooling: 16
baselines: [fbp, tv]
baseline:
  tv:
    weight: 1.0
  fbp:
    filter: hann
objective: null
