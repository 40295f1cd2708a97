_target_: latentinv.operators.Sensing
measurements: 100
seed: ${seed}
