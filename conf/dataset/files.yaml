_target_: latentinv.data.Files
path: ???
test_path: null
test_key: null
key: null
batch_axis: null
value_range: auto
