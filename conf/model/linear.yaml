_target_: latentinv.priors.networks.Linear
latent_dim: 32
latent_std: 1.0
