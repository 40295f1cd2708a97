_target_: latentinv.operators.Transmission
angles: 6
detectors: null
pixel_size: 0.1
