_target_: latentinv.operators.Transmission
angles: 6
detectors: null
pixel_size: 0.1
# The rotation axis, in detectors from the middle of the detector. Left null, it is found from a
# raw scan, and is otherwise 0.
centre: null
