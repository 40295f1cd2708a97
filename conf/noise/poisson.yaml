_target_: latentinv.noise.PoissonNoise
peak: 30.0
background: 1.0
