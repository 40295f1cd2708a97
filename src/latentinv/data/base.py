"""What every data set has."""

from abc import ABC, abstractmethod

from latentinv.data.mixed import Examples


class DataSet(ABC):
    """Images in three splits that never overlap: `train`, `validation` and `test`."""

    value_range: tuple[float, float] | None = None

    @abstractmethod
    def images(self, split: str) -> Examples:
        """(image, channel, height, width), as a tensor or streamed.

        Images that differ in size are a sequence of (channel, height, width).
        """
