"""What every data set has."""

from abc import ABC, abstractmethod

from latentinv.data.streamed import Images


class DataSet(ABC):
    """Images in three splits that never overlap: `train`, `validation` and `test`."""

    value_range: tuple[float, float] | None = None

    @abstractmethod
    def images(self, split: str) -> Images:
        """(image, channel, height, width), as a tensor or streamed."""
