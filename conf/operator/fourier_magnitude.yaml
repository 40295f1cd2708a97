_target_: latentinv.operators.FourierMagnitude
oversampling: 1.5
coded: true
seed: ${seed}
