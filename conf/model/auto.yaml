# Aligned images get a VAE for their size: the MLP, or above 3,072 values the pyramid. Textures,
# scenes and mixed sizes get the denoising VAE. A key that only one family has chooses that family.
_target_: ${by_family:${by_size:latentinv.priors.networks.MLP,latentinv.priors.pyramid.Pyramid},latentinv.priors.denoising.network.Denoiser}
latent_dim: ${by_family:${by_size:32,256},null}
latent_std: ${by_family:1.0,null}
hidden: ${by_size:[512,512],null}
widths: ${by_family:null,[48,64,96]}
blocks: ${by_family:null,2}
