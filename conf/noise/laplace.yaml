_target_: latentinv.noise.LaplaceNoise
std: ${oc.select:observations.default_level,0.1}
