_target_: latentinv.samplers.Langevin
chains: ${by_family:16,4}
max_draws: ${by_size:2048,1024}
step_size: null
anneal: true
cooling: 8
tolerance: 0.1
