_target_: latentinv.priors.denoising.network.Denoiser
widths: [48, 64, 96]
blocks: 2
