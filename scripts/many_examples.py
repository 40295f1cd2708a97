"""Peak memory of training on a .npy file that is larger than that memory."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from problems import header, row
from sizes import run

import latentinv as li


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=3_000_000)
    parser.add_argument("--steps", type=int, default=1000)
    args = parser.parse_args()
    count = args.count
    some = li.data.Phantoms(size=16, count=min(count, 30_000)).images("train")[:, 0].numpy()
    with tempfile.TemporaryDirectory() as home:
        path = Path(home, "many.npy")
        with path.open("wb") as file:
            layout = {"descr": "<f4", "fortran_order": False, "shape": (count, 16, 16)}
            np.lib.format.write_array_header_1_0(file, layout)
            for start in range(0, count, len(some)):
                some[: count - start].tofile(file)
        short = [f"trainer.max_steps={args.steps}", "trainer.residual_steps=20", f"cache={home}"]
        given = ["dataset=files", f"dataset.path={path}", *short]
        peak = run("latentinv-train", given, Path(home, "run"))[1]
        header("images", "file (GiB)", "peak (GiB)")
        row(count, f"{path.stat().st_size / 2**30:.1f}", f"{peak:.1f}")


if __name__ == "__main__":
    main()
