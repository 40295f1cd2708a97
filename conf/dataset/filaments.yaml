_target_: latentinv.data.Filaments
size: 48
depth: 32
count: 100
spatial_dims: 3
