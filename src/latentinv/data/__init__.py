"""Data sets."""

from latentinv.data.base import DataSet
from latentinv.data.discs import Discs
from latentinv.data.filaments import Filaments
from latentinv.data.files import Files
from latentinv.data.idx import MNIST, FashionMNIST
from latentinv.data.leaves import Leaves
from latentinv.data.phantoms import Phantoms

__all__ = ["MNIST", "DataSet", "Discs", "FashionMNIST", "Filaments", "Files", "Leaves", "Phantoms"]
