_target_: latentinv.operators.Downsampling
factor: 2
