path: ???
key: null
truth_path: null
truth_key: null
batch_axis: null
shape: null
count: null
# For a raw CT scan: frames as a file, a key or a number, and the detector rows and views to use.
flat: null
dark: null
rows: null
angle_step: 1
# Whether operator.angles are in radians.
radians: false
shards: 1
shard: 0
# The noise configs read this in place of their defaults, which are for simulations.
default_level: null
