"""Training the network of the baseline `unet`."""
