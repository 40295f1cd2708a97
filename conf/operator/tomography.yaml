_target_: latentinv.operators.Tomography
angles: 6
detectors: null
