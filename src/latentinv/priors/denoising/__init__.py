"""The denoising VAE: a prior for images of any size, whose latent is a noisy copy of the image."""
