"""Inference under a prior with a latent of a fixed size. docs/method.md has the formulas."""
