_target_: latentinv.operators.FanBeam
angles: 8
source_origin: null
source_detector: null
detectors: null
pitch: null
pixel_size: 1.0
# The rotation axis, in detectors from the middle of the detector. Left null, it is found from a
# raw scan, and is otherwise 0.
centre: null
