_target_: latentinv.app.factories.subsampling
keep: 0.2
mask: null
seed: ${seed}
key: null
