"""Magnetic resonance imaging with coils: preparing measured k-space, and simulating it."""

from latentinv.mri.scan import Scan, prepare
from latentinv.mri.simulation import ring_of_coils, simulated_scanner, smooth_phase

__all__ = ["Scan", "prepare", "ring_of_coils", "simulated_scanner", "smooth_phase"]
