"""Inversion under the denoising prior. `langevin.py` holds the mathematics."""
