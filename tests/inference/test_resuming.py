"""An inversion that is cut short goes on to the very result that it would have had."""

import itertools

import pytest
import torch

import latentinv as li
from latentinv import keeping

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")


class Fragile(li.samplers.Langevin):
    """Fails at the draws whose numbers are in `breaks`."""

    def draw(self, *arguments):
        if next(Fragile.counter) in Fragile.breaks:
            raise KeyboardInterrupt
        return super().draw(*arguments)


@pytest.mark.parametrize("noise", [li.GaussianNoise(0.1), li.LaplaceNoise(0.1)])
def test_no_draw_is_made_twice_and_none_changes(trained, phantoms, tmp_path, monkeypatch, noise):
    monkeypatch.setattr(keeping, "SECONDS", 0)
    monkeypatch.setattr(keeping, "PATIENCE", 0)
    operator = li.operators.Subsampling(trained.shape, 0.5)
    y = li.simulate(phantoms.images("test")[:2], operator, noise)

    def invert(y, **options):
        return li.invert(y, operator, noise, trained, Fragile(chains=8, max_draws=20), **options)

    Fragile.counter, Fragile.breaks = itertools.count(), ()
    expected = invert(y)
    draws, Fragile.counter, Fragile.breaks = next(Fragile.counter), itertools.count(), (7, 30)
    for _ in Fragile.breaks:
        with pytest.raises(KeyboardInterrupt):
            invert(y, resume=tmp_path)
    found = invert(y, resume=tmp_path)
    assert next(Fragile.counter) == draws + 2
    torch.testing.assert_close(found.parts, expected.parts, rtol=0, atol=0, equal_nan=True)
    # Work on other data is never taken for this problem's.
    torch.testing.assert_close(invert(y.flip(0), resume=tmp_path).mean, invert(y.flip(0)).mean)
