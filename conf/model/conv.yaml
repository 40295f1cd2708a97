_target_: latentinv.priors.networks.Conv
latent_dim: 32
latent_std: 1.0
channels: [16, 32]
