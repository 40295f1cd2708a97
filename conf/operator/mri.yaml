_target_: latentinv.app.factories.mri
keep: 0.25
mask: null
key: null
centred: true
seed: ${seed}
# A file of coil maps, auto to estimate them, or a number to simulate. With null the image is real.
coils: null
coils_key: null
# A file of noise that the coils recorded without excitation.
noise_samples: null
noise_key: null
