path: ???
key: null
truth_path: null
truth_key: null
batch_axis: null
shape: null
count: null
shards: 1
shard: 0
# The noise configs read this in place of their defaults, which are for simulations.
default_level: null
