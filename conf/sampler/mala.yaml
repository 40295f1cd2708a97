_target_: latentinv.samplers.MALA
chains: 32
max_draws: 2048
step_size: null
anneal: true
