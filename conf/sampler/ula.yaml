_target_: latentinv.samplers.ULA
chains: 16
max_draws: ${by_size:2048,1024}
step_size: null
anneal: true
cooling: 8
tolerance: 0.1
