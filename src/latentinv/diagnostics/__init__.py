"""Convergence, calibration and image metrics."""
