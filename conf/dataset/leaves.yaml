_target_: latentinv.data.Leaves
size: 128
count: 2000
# These two follow the measurements, or the images of test_path. Otherwise they are 1 and [0, 1].
channels: auto
value_range: auto
test_path: null
key: null
spatial_dims: 2
