# @package _global_
study:
  _target_: latentinv.app.studies.stability.run
  sizes: [0.03, 0.1, 0.3, 1.0, 3.0, 10.0]
observations:
  count: 1
objective: null
