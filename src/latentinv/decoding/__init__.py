"""Making any decoder fast for inference, which needs its value and its vector-Jacobian product.

`tracing` recognises a module that is a multilayer perceptron, which then runs without autograd
(`perceptron`, `activations`). Any other runs as a `frozen` copy. `Decoder` hides the difference.
`scripts/decoders.py` times both beside `torch.func` and `torch.compile`.
"""

from latentinv.decoding.decoder import Decoder
from latentinv.decoding.frozen import Spatial

__all__ = ["Decoder", "Spatial"]
