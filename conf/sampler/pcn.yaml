_target_: latentinv.samplers.PCN
chains: 16
max_draws: 2048
step_size: null
anneal: false
tolerance: 0.1
