_target_: latentinv.noise.LaplaceNoise
std: 0.1
