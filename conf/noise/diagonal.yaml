_target_: latentinv.app.factories.diagonal_noise
std: null
path: null
key: null
per: null
