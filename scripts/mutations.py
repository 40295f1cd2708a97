"""Break one formula at a time in a copy of the source, and see that a test fails."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
CLOSED = "inference/test_closed_form.py"
FIXED = "inference/fixed_size/"
SAMPLERS = "samplers/test_samplers.py"
# The file, the right text, the wrong one, and the tests that have to notice.
MUTATIONS = [
    ("samplers/kinetic.py", "velocity, alpha=2", "velocity, alpha=1", SAMPLERS),
    ("samplers/kinetic.py", "frames.change_of_odds(end.z) - error", "-error", SAMPLERS),
    (
        "samplers/modes.py",
        "potential() + modes.log_density",
        "potential() - modes.log_density",
        SAMPLERS,
    ),
    ("samplers/overdamped.py", "back = move + drift(end)", "back = move - drift(end)", SAMPLERS),
    (
        "samplers/target.py",
        "z.square().sum(-1) / 2 - power",
        "z.square().sum(-1) - power",
        SAMPLERS,
    ),
    (f"{FIXED}dense/system.py", "(1 + values.square()).sqrt()", "(1 + values).sqrt()", CLOSED),
    (f"{FIXED}dense/system.py", "log_normaliser - self._half_log_det", "log_normaliser", CLOSED),
    (f"{FIXED}conditional.py", "explored.variance + variance", "explored.variance", CLOSED),
    (f"{FIXED}dense/features.py", "data - self._shift", "data + self._shift", CLOSED),
    (f"{FIXED}evidence.py", "constant = dim / 2 *", "constant = dim *", CLOSED),
    (
        "inference/clipping.py",
        "shift = at_low - at_high",
        "shift = at_high - at_low",
        "inference/test_censoring.py",
    ),
    (
        f"{FIXED}linear_gaussian.py",
        "A.noise(len(f), generator, self.like)",
        "0.0",
        "inference/test_matrix_free.py",
    ),
    (
        "problem/problem.py",
        "- clean + slope(",
        "- clean - slope(",
        "inference/test_any_likelihood.py",
    ),
    (
        "diagnostics/accuracy.py",
        ".var(0) / len(means)",
        ".var(0) / len(means) ** 3",
        "inference/test_verdict.py",
    ),
    ("diagnostics/convergence.py", "time = 2 * pairs", "time = pairs", "diagnostics"),
    ("diagnostics/calibration.py", "2 / (1 - level)", "1 / (1 - level)", "diagnostics"),
    (
        "priors/vae.py",
        "-fit - weight * terms.divergence",
        "-fit - weight * terms.divergence / 2",
        "training/test_training.py",
    ),
]


def noticed(file, right, wrong, tests):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(shutil.copytree(ROOT / "src/latentinv", Path(folder, "latentinv")), file)
        source = path.read_text("utf-8")
        assert source.count(right) == 1, f"{file} does not have {right!r} once"
        path.write_text(source.replace(right, wrong), "utf-8")
        # With workers, stopping at the first failure gives the status of an interruption.
        options = ["-x", "--numprocesses=0", "-m", ""]
        line = [sys.executable, "-m", "pytest", *options, ROOT / "tests" / tests]
        done = subprocess.run(line, env=os.environ | {"PYTHONPATH": folder}, capture_output=True)
    return done.returncode == 1


if __name__ == "__main__":
    missed = 0
    for mutation in MUTATIONS:
        missed += not (found := noticed(*mutation))
        print("noticed" if found else "MISSED ", mutation[0], mutation[1], sep="  ", flush=True)
    sys.exit(missed)
