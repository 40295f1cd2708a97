_target_: latentinv.operators.Tomography
angles: 6
detectors: null
# The rotation axis, in detectors from the middle of the detector. Left null, it is found from a
# raw scan, and is otherwise 0.
centre: null
