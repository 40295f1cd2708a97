"""The manual's notebooks run, on tiny settings, and are stored without outputs."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from matplotlib.figure import Figure

import latentinv as li

FOLDER = Path(__file__).parents[2] / "docs/notebooks"
pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")


def code_cells(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def run(name, **settings):
    """The notebook's variables and the figures that it shows. As in papermill, the `settings`
    replace those of the cell that is tagged `parameters`."""
    variables, shown = {}, []
    for cell in code_cells(FOLDER / f"{name}.ipynb"):
        tree = ast.parse("".join(cell["source"]))
        last = tree.body.pop() if isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec"), variables)
        if last:
            shown.append(eval(compile(ast.Expression(last.value), name, "eval"), variables))
        if "parameters" in cell["metadata"].get("tags", ()):
            assert settings.keys() <= variables.keys()
            variables |= settings
    return variables, [own for own in shown if isinstance(own, Figure)]


def test_notebooks_are_stored_without_outputs():
    cells = [cell for path in FOLDER.glob("*.ipynb") for cell in code_cells(path)]
    assert len(cells) > 10
    assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)


@pytest.mark.slow
def test_a_first_inversion():
    training = {"latent_dim": 3, "max_epochs": 10, "residual_steps": 20}
    training["options"] = {"hidden": [64]}
    found, figures = run("first-inversion", SIZE=8, EXAMPLES=600, TESTS=2, TRAINING=training)
    assert len(figures) == 3
    assert found["post"].converged.all()
    error = (found["post"].mean - found["truth"]).square().mean()
    assert error < found["truth"].var() / 10


@pytest.mark.slow
def test_ones_own_images(tmp_path):
    training = {"max_steps": 20, "options": {"widths": [8], "blocks": 1}}
    found, figures = run("own-images", TRAINING=training, STAND_IN_SIZE=24, RESULTS=tmp_path)
    assert len(figures) == 2
    assert found["level"].std == pytest.approx(5, rel=0.25)
    saved = [tifffile.imread(path) for path in sorted(tmp_path.glob("tiff/*_std.tif"))]
    np.testing.assert_array_equal(saved, li.load_posterior(tmp_path).std[:, 0])
