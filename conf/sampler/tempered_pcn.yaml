_target_: latentinv.samplers.TemperedPCN
chains: 16
max_draws: 2048
step_size: null
anneal: false
tolerance: 0.1
