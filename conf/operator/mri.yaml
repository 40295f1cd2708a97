_target_: latentinv.app.factories.mri
keep: 0.25
mask: null
key: null
centred: true
seed: ${seed}
