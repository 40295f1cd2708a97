_target_: latentinv.data.Filaments
size: 48
depth: 32
count: 100
value_range: [0.0, 1.0]
spatial_dims: 3
