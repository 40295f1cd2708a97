_target_: latentinv.operators.Tomography
angles: 6
detectors: null
# The rotation axis, in detectors from the middle of the detector.
centre: 0.0
