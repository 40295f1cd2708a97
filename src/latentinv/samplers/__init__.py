"""Markov chain samplers. They see a `Target` and nothing else."""

from latentinv.samplers.base import Draws, Sampler
from latentinv.samplers.langevin import HMC, Langevin
from latentinv.samplers.overdamped import MALA, ULA
from latentinv.samplers.pcn import PCN, TemperedPCN
from latentinv.samplers.target import Target

__all__ = ["HMC", "MALA", "PCN", "ULA", "Draws", "Langevin", "Sampler", "Target", "TemperedPCN"]
