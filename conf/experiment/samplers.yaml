# @package _global_
study:
  _target_: latentinv.app.studies.samplers.run
  evaluations: 500000
observations:
  count: 1
objective: null
