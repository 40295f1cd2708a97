_target_: latentinv.app.instruments.camera.camera_noise
# For measured files these three are null, which like auto means that they are estimated.
gain: ${oc.select:observations.default_level,0.02}
read_std: ${oc.select:observations.default_level,0.01}
correlation: ${oc.select:observations.default_level,0.0}
# Without an offset or dark frames, the offset stays in the image.
offset: ${oc.select:observations.default_level,0.0}
# The value at which pixels saturate. By default the frames show it.
ceiling: null
# A file or folder with frames of one still scene, and the array's name there.
repeats: null
key: null
# What is simulated when gain or read_std is auto.
simulated_gain: 0.02
simulated_read_std: 0.01
