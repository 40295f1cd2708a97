_target_: latentinv.noise.PoissonNoise
peak: ${oc.select:observations.default_level,30.0}
background: ${oc.select:observations.default_level,1.0}
