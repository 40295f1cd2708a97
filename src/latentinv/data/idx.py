"""MNIST and Fashion-MNIST, from their idx files."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import ClassVar

import numpy as np
import pooch
import torch
from torch import Tensor

from latentinv.data.base import DataSet
from latentinv.errors import InputError

TRAIN, TEST = "train-images-idx3-ubyte", "t10k-images-idx3-ubyte"


def read_idx(path: Path) -> Tensor:
    """The 8-bit images (image, 1, height, width) of an idx file, gzipped if it is named .gz."""
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = struct.unpack(">4I", content[:16])
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise InputError(f"{path} cannot be read as an idx file: {error}") from None
    if magic != 0x803 or len(content) != 16 + math.prod(shape):
        raise InputError(f"{path} is cut short, or is not an idx file of 8-bit images")
    return torch.tensor(np.frombuffer(content, np.uint8, offset=16).reshape(shape))[:, None]


class IdxDataSet(DataSet):
    """Images in [0, 1] from the folder `root`. Missing files are downloaded from `url`.

    The last twelfth of the training file is the validation split.
    """

    value_range = (0.0, 1.0)
    source: ClassVar[str]
    checksums: ClassVar[dict[str, str]]

    def __init__(self, root: str | Path, url: str | None = None) -> None:
        self.root, self.url = Path(root).expanduser(), url or self.source

    def images(self, split: str) -> Tensor:
        images = read_idx(self._file(TEST if split == "test" else TRAIN))
        if split != "test":
            border = len(images) - len(images) // 12
            images = images[:border] if split == "train" else images[border:]
        return images / 255

    def _file(self, name: str) -> Path:
        for path in self.root / f"{name}.gz", self.root / name:
            if path.is_file():
                return path
        url = f"{self.url.rstrip('/')}/{name}.gz"
        try:
            return Path(pooch.retrieve(url, self.checksums[name], f"{name}.gz", self.root))
        except (OSError, ValueError) as error:
            raise InputError(
                f"{name}.gz is not in {self.root}, and downloading {url} failed: {error}"
            ) from None


class MNIST(IdxDataSet):
    """Handwritten digits, by Y. LeCun, C. Cortes and C. Burges."""

    source = "https://ossci-datasets.s3.amazonaws.com/mnist"
    checksums: ClassVar = {
        TRAIN: "sha256:440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        TEST: "sha256:8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    }


class FashionMNIST(IdxDataSet):
    """Articles of clothing, by Zalando Research."""

    source = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
    checksums: ClassVar = {
        TRAIN: "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        TEST: "md5:bef4ecab320f06d8554ea6380940ec79",
    }
