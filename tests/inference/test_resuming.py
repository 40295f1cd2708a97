"""An inversion that is cut short goes on to the very result that it would have had."""

import contextlib
import io
import itertools
import zipfile

import pytest
import torch
from torch import nn

import latentinv as li
from latentinv.system import checkpointing

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")


class Fragile(li.samplers.Langevin):
    """Fails at the draws whose numbers are in `breaks`."""

    def draw(self, *arguments):
        if next(Fragile.counter) in Fragile.breaks:
            raise KeyboardInterrupt
        return super().draw(*arguments)


@pytest.mark.parametrize("noise", [li.GaussianNoise(0.1), li.LaplaceNoise(0.1)])
def test_no_draw_is_made_twice_and_none_changes(trained, phantoms, tmp_path, monkeypatch, noise):
    monkeypatch.setattr(checkpointing, "SECONDS", 0)
    monkeypatch.setattr(checkpointing, "PATIENCE", 0)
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
    torch.testing.assert_close(
        found.results.tensors(), expected.results.tensors(), rtol=0, atol=0, equal_nan=True
    )
    # Work on other data is never taken for this problem's.
    torch.testing.assert_close(invert(y.flip(0), resume=tmp_path).mean, invert(y.flip(0)).mean)


SHAPE = (1, 1, 2)


class Counting(li.samplers.Langevin):
    """Counts the draws that all its instances make, and calls `on_draw` at each."""

    draws, on_draw = 0, None

    def draw(self, *arguments):
        Counting.draws += 1
        if Counting.on_draw:
            Counting.on_draw()
        return super().draw(*arguments)


def invert(folder, **changes):
    """The posterior of a tiny problem, and the number of draws that it took."""
    arguments = {
        "y": torch.ones(1, *SHAPE),
        "operator": li.operators.Identity(SHAPE),
        "noise": li.GaussianNoise(0.5),
        "prior": li.Prior(nn.Identity(), 2, SHAPE, residual=None),
        "sampler": Counting(chains=4, max_draws=4, anneal=False),
    }
    Counting.draws = 0
    return li.invert(**arguments | changes, resume=folder), Counting.draws


def clipped(limit):
    """No probe reaches the limit, so only the function's closure tells two of these apart."""
    return lambda x: x.clamp_max(limit)


class WithExamples(li.Prior):
    def __init__(self, seed):
        super().__init__(nn.Identity(), 2, SHAPE, residual=None)
        self.latents = torch.randn(30, 2, generator=torch.Generator().manual_seed(seed))

    def unit_examples(self):
        return self.latents, self.latents


def masked(*masks):
    operator = li.operators.Subsampling(SHAPE, mask=torch.tensor(masks)[:, None])
    constant = nn.Linear(2, 2)
    constant.load_state_dict({"weight": torch.ones(2, 2), "bias": torch.zeros(2)})
    prior = li.Prior(constant, 2, SHAPE, residual=0.1 * torch.eye(2))
    return {"y": torch.ones(2, 1, 1), "operator": operator, "prior": prior}


# Each makes the arguments of two problems, for 0 and for 1.
CHANGES = {
    "first": lambda n: {"first": n, "y": torch.ones(2, *SHAPE), "algebra": "factored"},
    "a small value beside a large one": lambda n: {"y": torch.tensor([[[[1e3, n * 1e-3]]]])},
    "the masks' order": lambda n: masked([n, 1 - n], [1 - n, n]),
    "the noise of one observation": lambda n: {
        "y": torch.ones(2, *SHAPE),
        "noise": li.GaussianNoise(torch.tensor([1e-3, 10 + n]).view(2, 1, 1, 1)),
    },
    "an operator's limit": lambda n: {"operator": li.operators.Function(clipped(50 + n), SHAPE)},
    "a decoder's limit": lambda n: {
        "prior": li.Prior(nn.Hardtanh(-50, 50 + n), 2, SHAPE, residual=None)
    },
    "the prior's examples": lambda n: {"prior": WithExamples(n)},
    "the prior's density": lambda n: {
        "prior": li.DensityPrior([0, 0], [1, 1], lambda x: (2 * n - 1) * x)
    },
}


@pytest.mark.parametrize("change", CHANGES)
def test_saved_work_serves_its_own_problem_only(tmp_path, change):
    invert(tmp_path, **CHANGES[change](0))
    found, draws = invert(tmp_path, **CHANGES[change](1))
    expected, all_draws = invert(None, **CHANGES[change](1))
    assert draws == all_draws
    torch.testing.assert_close(
        found.results.tensors(), expected.results.tensors(), rtol=0, atol=0, equal_nan=True
    )
    assert invert(tmp_path, **CHANGES[change](1))[1] == 0


def flipped(content):
    """With one bit changed in the largest tensor's values, where the file still opens."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        tensors = [archive.read(name) for name in archive.namelist() if "/data/" in name]
    place = content.index(max(tensors, key=len)) + 2
    return content[:place] + bytes([content[place] ^ 64]) + content[place + 1 :]


@pytest.mark.parametrize("damage", [lambda content: content[: len(content) // 2], flipped])
@pytest.mark.parametrize("stage", ["finished", "running"])
def test_damaged_work_is_done_again(tmp_path, monkeypatch, stage, damage):
    def interrupt():
        if Counting.draws == 3:
            raise KeyboardInterrupt

    expected, all_draws = invert(None)
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr(checkpointing, "SECONDS", 0)
        patch.setattr(checkpointing, "PATIENCE", 0)
        patch.setattr(Counting, "on_draw", interrupt if stage == "running" else None)
        invert(tmp_path)
    (file,) = tmp_path.rglob("[0-9].pt")
    file.write_bytes(damage(file.read_bytes()))
    found, draws = invert(tmp_path)
    assert draws == all_draws
    torch.testing.assert_close(
        found.results.tensors(), expected.results.tensors(), rtol=0, atol=0, equal_nan=True
    )


def test_a_folder_of_empty_files_holds_no_work(tmp_path):
    all_draws = invert(tmp_path)[1]
    for file in tmp_path.rglob("*.pt"):
        file.write_bytes(b"")
    assert invert(tmp_path)[1] == all_draws


def test_two_inversions_cannot_use_one_folder_at_once(tmp_path, monkeypatch):
    def start_another():
        Counting.on_draw = None
        invert(tmp_path, seed=1)

    monkeypatch.setattr(Counting, "on_draw", start_another)
    with pytest.raises(li.InputError, match="its own resume folder"):
        invert(tmp_path)
