# The MLP for small images, and the pyramid for those of more than 3,072 values.
_target_: ${by_size:latentinv.priors.networks.MLP,latentinv.priors.pyramid.Pyramid}
latent_dim: ${by_size:32,256}
latent_std: 1.0
hidden: ${by_size:[512,512],null}
