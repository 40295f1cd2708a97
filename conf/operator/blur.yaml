_target_: latentinv.app.factories.blur
sigma: 2.0
kernel: null
boundary: zero
key: null
normalise: null
