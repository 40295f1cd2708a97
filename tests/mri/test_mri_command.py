"""`operator=mri` with coils, from the command."""

import numpy as np
import pytest
import torch
from commands import command, metrics
from scipy import io

import latentinv as li
from latentinv.operators.mri import fourier

SIDE = 24
TINY = ["logger=none", "baselines=[]", "sampler.max_draws=4"]
TRAINING = ["model.widths=[8]", "model.blocks=1", "trainer.max_steps=4"]
MEASURED = [*TINY, "operator=mri", "observations=file", "noise.std=auto"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    own, heads = tmp_path_factory.mktemp("mri"), li.data.Phantoms(size=SIDE, count=60)
    images, maps = heads.images("train"), li.mri.ring_of_coils(3, SIDE, SIDE)
    turned = images * (1j * li.mri.smooth_phase(SIDE, SIDE) / 3).exp()
    noise = 0.003 * torch.randn(
        2, 3, SIDE, SIDE, dtype=torch.cdouble, generator=torch.Generator().manual_seed(0)
    )
    kspace = 1e-5 * (fourier(maps * turned[:2]) + noise)
    kspace[..., 1] = 0
    np.save(own / "complex.npy", turned[:, 0])
    np.save(own / "kspace.npy", kspace)
    np.save(own / "truth.npy", 1e-5 * turned[:2, 0])
    np.save(own / "real.npy", fourier(images[0, 0]) * (torch.arange(SIDE) <= SIDE // 2 + 1))
    np.save(own / "first.npy", images[0, 0])
    arrays = {"k": kspace[0].permute(1, 2, 0), "maps": maps.permute(1, 2, 0), "n": noise[1]}
    io.savemat(own / "scan.mat", {name: values.numpy() for name, values in arrays.items()})
    np.save(own / "maps.npy", maps)
    options = {"widths": [8], "blocks": 1}
    prior = li.train(images, model="denoising", options=options, max_steps=4, progress=False)
    prior.save(own / "prior.ckpt")
    return own


def run(folder, name, *arguments):
    command(folder, *arguments, f"hydra.run.dir={name}", figures=False)
    with np.load(folder / name / "estimates.npz") as file:
        return file["mean"], metrics(folder / name)


def relative_error(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def test_one_matlab_file_gives_the_magnitude_in_its_own_unit(folder):
    mean, found = run(
        *(folder, "matlab", *MEASURED, "checkpoint=prior.ckpt"),
        *("observations.path=scan.mat", "observations.key=k"),
        *("operator.coils=scan.mat", "operator.coils_key=maps"),
        *("operator.noise_samples=scan.mat", "operator.noise_key=n"),
    )
    assert relative_error(mean[0, 0], np.abs(np.load(folder / "truth.npy")[0])) < 0.05
    assert found["noise"]["std"] == pytest.approx(3e-8 / 2**0.5, rel=0.2)
    assert "whitened" in " ".join(found["notes"])
    predicted = fourier(torch.tensor(np.load(folder / "matlab/coil_maps.npy") * mean)).numpy()
    assert relative_error(predicted[0, ..., 2:], np.load(folder / "kspace.npy")[0, ..., 2:]) < 0.05


@pytest.mark.slow
def test_complex_examples_give_complex_images(folder):
    mean, found = run(
        *(folder, "complex", *MEASURED, *TRAINING, "dataset=files", "dataset.path=complex.npy"),
        *("observations.path=kspace.npy", "observations.truth_path=truth.npy"),
        "operator.coils=maps.npy",
    )
    assert relative_error(mean[:, 0] + 1j * mean[:, 1], np.load(folder / "truth.npy")) < 0.05
    assert found["psnr"] > 35


@pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")
def test_doubt_about_the_phase_adds_to_the_variance(folder):
    scan = li.mri.prepare(np.load(folder / "kspace.npy")[0], np.load(folder / "maps.npy"))
    given = scan.y, scan.operator, scan.noise, li.load_prior(folder / "prior.ckpt")
    variances = []
    for spread in 0, 1e-7:
        scan.operator.spread.fill_(spread)
        variances.append(li.invert(*given, li.samplers.Langevin(max_draws=4)).std.square())
    np.testing.assert_allclose(variances[1] - variances[0], 1e-14, rtol=1e-3)


def test_coils_are_simulated(folder):
    _, found = run(
        *(folder, "simulated", *TINY, "checkpoint=prior.ckpt", f"dataset.size={SIDE}"),
        *("dataset.count=60", "operator=mri", "operator.coils=4", "operator.keep=0.9"),
        *("noise.std=0.003", "observations.count=1"),
    )
    assert found["psnr"] > 30
    assert "phase was estimated" in " ".join(found["notes"])


def test_without_coils_the_zeros_give_the_mask(folder):
    mean, found = run(
        *(folder, "real", *TINY, "checkpoint=prior.ckpt", "operator=mri", "noise.std=0.001"),
        *("observations=file", "observations.path=real.npy"),
    )
    # Half of k-space determines a real image.
    assert relative_error(mean[0, 0], np.load(folder / "first.npy")) < 0.02
    assert "gave the mask" in found["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "observations.path=scan.mat observations.key=k observations.batch_axis=last",
            "coils=auto",
        ),
        ("observations.path=kspace.npy operator.coils=8", "simulates coils"),
        (
            "observations.path=kspace.npy operator.coils=auto operator.centred=false",
            "r.centred=true",
        ),
    ],
)
def test_mistakes_are_refused_before_training(folder, arguments, message):
    line = *MEASURED, "dataset=leaves", "cache=unused", *arguments.split()
    printed = command(folder, *line, status=1).stderr
    assert message in printed
    assert "Traceback" not in printed
    assert not list(folder.glob("unused/**/*.ckpt"))
