_target_: latentinv.priors.networks.MLP
latent_dim: 32
latent_std: 1.0
hidden: [512, 512]
