import arviz
import numpy as np
import pytest
import torch

import latentinv as li
from latentinv.reporting.canvas import Album
from latentinv.reporting.posterior_figures import reconstructions

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
OPERATOR = li.operators.Subsampling((1, 12, 12), keep=0.5)


@pytest.fixture(scope="module")
def posterior(trained, phantoms):
    x = phantoms.images("test")[:3].clone()
    x[1] = torch.rand(1, 12, 12, generator=torch.Generator().manual_seed(0))
    noise = li.GaussianNoise(0.05)
    return li.invert(li.simulate(x, OPERATOR, noise), OPERATOR, noise, trained)


def test_a_saved_posterior_opens_whole(posterior, tmp_path):
    li.save_posterior(posterior, str(tmp_path))
    loaded = li.load_posterior(tmp_path)
    for name in "mean", "map", "std", "z", "log_evidence", "converged", "misfit":
        assert torch.equal(getattr(loaded, name), getattr(posterior, name))
    torch.testing.assert_close(loaded.sample(5), posterior.sample(5))
    torch.testing.assert_close(loaded.interval(0.6), posterior.interval(0.6))

    data = arviz.from_netcdf(tmp_path / "posterior.nc")
    assert data.posterior.z.dims == ("chain", "draw", "observation", "latent")
    np.testing.assert_array_equal(data.posterior.z[5, :, 2], posterior.z[2, 5])
    assert data.posterior["group"].values.tolist() == [0] * 4 + [1] * 4 + [2] * 4 + [3] * 4
    np.testing.assert_array_equal(data.sample_stats.lp[5, :, 2], -posterior.potential[2, 5])

    (tmp_path / "posterior.nc").unlink()
    with pytest.raises(li.InputError, match="damaged"):
        li.load_posterior(tmp_path)


def test_the_figure_names_a_misfit_and_strikes_out_its_error_bars(posterior):
    panels = {
        axes.get_title(): axes
        for axes in reconstructions(posterior, OPERATOR, None, [0, 1, 2]).axes
    }
    labels = [label.get_text() for label in panels["Measurement"].get_yticklabels()]
    assert ["MISFIT" in label for label in labels] == [False, True, False]
    assert len(panels["Std"].lines) == 2


def test_a_figure_for_a_paper_has_true_type_fonts(posterior, tmp_path):
    Album(tmp_path, pdf=True).save(reconstructions(posterior, OPERATOR, None, [0]), "one")
    assert (tmp_path / "one.png").exists()
    assert b"/CIDFontType2" in (tmp_path / "one.pdf").read_bytes()
