"""Decoders made fast for inference: frozen, fused where possible, and with an approximate twin."""

from latentinv.decoding.decoder import Decoder
from latentinv.decoding.frozen import Spatial

__all__ = ["Decoder", "Spatial"]
