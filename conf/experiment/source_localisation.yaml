# @package _global_
study:
  _target_: latentinv.app.studies.source_localisation.run
noise:
  std: 0.2
observations:
  count: 1
objective: null
