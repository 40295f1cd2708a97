_target_: ${by_size:latentinv.priors.networks.Conv,latentinv.priors.pyramid.Pyramid}
latent_dim: ${by_size:32,256}
latent_std: 1.0
channels: ${by_size:[16,32],null}
