"""Data sets."""

from latentinv.data.base import DataSet
from latentinv.data.files import Files
from latentinv.data.idx import MNIST, FashionMNIST
from latentinv.data.phantoms import Phantoms

__all__ = ["MNIST", "DataSet", "FashionMNIST", "Files", "Phantoms"]
