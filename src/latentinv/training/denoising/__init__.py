"""Training the denoising VAE on patches of the example images."""
