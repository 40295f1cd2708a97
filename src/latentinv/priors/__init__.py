"""Priors: a decoder, the residual around it, and the checkpoint that stores both."""
