"""What every data set has."""

from abc import ABC, abstractmethod

from torch import Tensor


class DataSet(ABC):
    """Images in three splits that never overlap: `train`, `validation` and `test`."""

    value_range: tuple[float, float] | None = None

    @abstractmethod
    def images(self, split: str) -> Tensor:
        """(image, channel, height, width), in float32."""
