# @package _global_
defaults:
  - override /operator: blur
study:
  _target_: latentinv.app.studies.ill_posedness.run
noise:
  std: 0.01
observations:
  count: 1
objective: null
