# @package _global_
study:
  _target_: latentinv.app.studies.sbc.run
  assumed_noise: 1.0
observations:
  count: 200
objective: sbc.p_value
