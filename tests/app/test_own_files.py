"""Users' files through the command: what they give, and how mistakes in them end."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import QUICK, TINY, command, metrics
from hydra import compose, initialize_config_dir
from scipy import io, sparse

import latentinv as li
from latentinv.app.cli import CONF
from latentinv.app.launch import launch
from latentinv.app.record import Request
from latentinv.app.sizing import resolved
from latentinv.system.checkpointing import save_plain

X = li.data.Phantoms(size=8).images("test")[:3].double()
MEASURED = "checkpoint=prior.ckpt observations=file"


@pytest.fixture
def run(tmp_path, home, first, monkeypatch):
    """Runs a job in this process, among some files."""
    monkeypatch.chdir(tmp_path)
    prior = li.load_prior(home / "first/prior.ckpt").with_cached_examples(home / "outputs/priors")
    prior.save(tmp_path / "prior.ckpt", examples=True)
    sinogram = li.operators.Tomography((1, 8, 8))(X)[:, 0].numpy()
    arrays = {"y": sinogram, "turned": sinogram[0].T, "x": X[:, 0], "wide": np.ones((40, 9, 9))}
    arrays |= {"inf": np.where(sinogram > 1, np.inf, sinogram), "flat": np.ones((72, 72))}
    for name, values in arrays.items():
        np.save(f"{name}.npy", values)
    np.save("six.npy", np.tile(sinogram, (2, 1, 1)))
    np.savetxt("six.csv", np.ones(6))
    (tmp_path / "unpadded").mkdir()
    for number, own in enumerate(sinogram, 8):
        np.save(f"unpadded/y{number}.npy", own)
    np.savez("two.npz", a=sinogram, b=sinogram)
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.npy").write_bytes((tmp_path / "y.npy").read_bytes()[:-9])
    torch.save(torch.load("prior.ckpt") | {"format": 99}, "future.ckpt")

    def run(overrides):
        with initialize_config_dir(str(CONF), version_base="1.3"):
            values = resolved(compose("config", [*QUICK, *overrides.split()]))
        launch(Request(values, tmp_path / "run"))
        with np.load("run/estimates.npz") as file:
            return dict(file)

    return run


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("observations.path=y.npy", "noise.std=auto"),
        ("observations.path=y.npy noise=poisson", "noise.peak"),
        ("observations.path=y.npy noise=poisson noise.peak=9", "noise.background"),
        ("observations.path=six.npy noise=diagonal noise.path=six.csv", "noise.per"),
        (
            "observations.path=unpadded noise.std=1 observations.truth_path=x.npy",
            "y10.npy comes before",
        ),
        ("observations.path=y.npy noise=laplace", "noise.std"),
        ("observations.path=y.npy noise=correlated", "noise.path"),
        ("observations.path=y.npy noise=poisson noise.peak=9 noise.background=1", "whole counts"),
        (
            "observations.path=turned.npy noise.std=1",
            r"turned.npy.*\(12, 6\).*\(6, 12\).*transposed",
        ),
        ("observations.path=wide.npy noise.std=1 operator=identity", r"\(40, 9, 9\).*\(1, 8, 8\)"),
        ("observations.path=inf.npy noise.std=1", "inf.npy.*infinite"),
        ("observations.path=empty noise.std=1", "folder empty has no file"),
        ("observations.path=cut.npy noise.std=1", "cut.npy is cut short"),
        ("observations.path=two.npz noise.std=1", "a .*, b .*key"),
        ("observations.path=y.npy noise.std=1 observations.truth_path=wide.npy", "wide.npy"),
        (
            "observations.path=y.npy noise=correlated noise.path=flat.npy",
            "flat.npy.*positive definite",
        ),
        ("observations.path=y.npy noise.std=1 checkpoint=future.ckpt", "format 99"),
        (
            "observations.path=y.npy noise.std=1 operator=matrix operator.path=flat.npy",
            "flat.npy.*64 columns",
        ),
    ],
)
def test_a_mistake_is_named_before_any_work(run, overrides, message):
    with pytest.raises(li.InputError, match=message) as raised:
        run(f"{MEASURED} {overrides}")
    assert "\n" not in str(raised.value)


def test_a_mistake_in_a_measurement_stops_the_command_before_training(run, tmp_path):
    line = [*TINY[:2], "observations=file", "observations.path=turned.npy", "noise.std=1"]
    (message,) = command(tmp_path, *line, status=1).stderr.splitlines()
    assert "transposed" in message
    assert not (tmp_path / "outputs/priors").exists()


@pytest.mark.parametrize("name", ["données (2), final/y [1].NPY", "2024/y.npy"])
def test_paths_as_the_shell_passes_them(run, tmp_path, name):
    (tmp_path / name).parent.mkdir()
    shutil.copy("y.npy", name)
    line = [*MEASURED.split(), *QUICK, f"observations.path={Path(name).parent}", "noise.std=0.1"]
    command(tmp_path, *line, "hydra.run.dir=Smith, J/résultat 1")
    assert (
        metrics(tmp_path / "Smith, J/résultat 1")["observations"]["name"][0]
        == f"{Path(name).name}[0]"
    )


def test_a_matlab_matrix_needs_its_order(run, tmp_path):
    matrix = np.random.default_rng(0).normal(size=(80, 64))
    y = matrix @ X[0, 0].numpy().ravel("F")
    io.savemat("a.mat", {"A": sparse.csc_matrix(matrix), "y": y.reshape((8, 10), order="F")})
    content = (tmp_path / "a.mat").read_bytes()
    (tmp_path / "a.mat").write_bytes(
        b"MATLAB 5.0 MAT-file, Platform: PCWIN64".ljust(116) + content[116:]
    )
    line = f"{MEASURED} observations.path=a.mat observations.key=y noise.std=1e-3"
    line += " operator=matrix operator.path=a.mat operator.key=A"
    with pytest.raises(li.InputError, match=r"operator\.order=F"):
        run(line)
    np.testing.assert_allclose(run(f"{line} operator.order=F")["mean"], X[:1], atol=2e-3)


def test_a_gaussian_prior_from_a_file_in_either_order(run):
    mean, variance = np.random.default_rng(0).uniform(0.1, 0.9, (2, 8, 8))
    io.savemat("g.mat", {"mean": mean, "covariance": np.diag(variance.ravel("F"))})
    run(
        f"{MEASURED} observations.path=x.npy operator=identity noise.std=1 baselines=[gaussian] "
        "baseline.gaussian.path=g.mat baseline.gaussian.order=F"
    )
    with np.load("run/baselines.npz") as file:
        np.testing.assert_allclose(file["gaussian"], (mean + variance * X.numpy()) / (1 + variance))


def test_the_head_ct_experiment_takes_every_fourth_test_image(run, tmp_path):
    slices = (255 * li.data.Phantoms(size=8, count=209).images("train")).byte().numpy()
    np.savez("train.npz", images=slices[9:, 0])
    np.savez("test.npz", images=slices[:9, 0])
    found = run(
        "experiment=head_ct dataset.path=train.npz dataset.test_path=test.npz observations.count=3 "
        "trainer.max_epochs=5 trainer.residual_steps=4 model.latent_dim=2"
    )
    np.testing.assert_array_equal(found["truth"], slices[:9:4])
    clean = li.operators.Tomography((1, 8, 8), 8)(found["truth"]).numpy()
    assert (found["observation"] - clean).std() / 255 == pytest.approx(0.25, rel=0.15)


def test_images_with_holes_and_a_level_for_each(run):
    masks = np.random.default_rng(0).uniform(size=(3, 8, 8)) < 0.6
    np.save("masks.npy", masks)
    np.save("holes.npy", np.where(masks, X[:, 0], np.nan))
    np.savetxt("levels.csv", [1e-3, 1e-3, 1], header="std", comments="")
    found = run(
        f"{MEASURED} observations.path=holes.npy operator=subsampling operator.mask=masks.npy "
        "noise=diagonal noise.path=levels.csv baselines=[tikhonov,gaussian] calibration_examples=4"
    )
    assert np.isfinite(found["observation"]).sum((1, 2)).tolist() == masks.sum((1, 2)).tolist()
    errors = [np.abs(found["mean"][i] - X[i].numpy())[0, masks[i]].max() for i in range(3)]
    assert max(errors[:2]) < 5e-3 < errors[2]
    assert found["names"].tolist() == ["holes.npy[0]", "holes.npy[1]", "holes.npy[2]"]


def test_noise_levels_go_with_the_files_that_they_name(run, tmp_path):
    (tmp_path / "images").mkdir()
    for name, image in zip("abc", X, strict=True):
        np.save(f"images/{name}.npy", image)
    (tmp_path / "levels.csv").write_text("file,std\nc.npy,0.001\na.npy,0.002\nb.npy,0.0005")
    found = run(
        f"{MEASURED} observations.path=images operator=identity "
        "noise=diagonal noise.path=levels.csv"
    )
    # Noise this small leaves the prior no say in the spread.
    np.testing.assert_allclose(found["std"].max((1, 2, 3)), [0.002, 0.0005, 0.001], rtol=0.3)


def test_complex_k_space(run):
    spectrum = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(X, (2, 3)), norm="ortho"), (2, 3))
    io.savemat("k.mat", {"k": spectrum[:, 0].transpose(1, 2, 0)})
    np.savetxt("lines.txt", [1, 1, 1, 1, 1, 0, 0, 0])
    found = run(
        f"{MEASURED} observations.path=k.mat operator=mri operator.mask=lines.txt noise.std=1e-3"
    )
    # Half of k-space determines a real image.
    np.testing.assert_allclose(found["mean"], X, atol=5e-3)


def test_model_error_and_an_estimated_level(run, tmp_path):
    found = run(
        "checkpoint=prior.ckpt dataset.size=8 operator=blur operator.sigma=1.1 "
        "operator@simulation=blur simulation.sigma=1.0 noise.std=auto noise.simulated_std=0.02"
    )
    clean = li.operators.Blur((1, 8, 8), 1.0)(found["truth"]).numpy()
    assert (found["observation"] - clean).std() == pytest.approx(0.02, rel=0.1)
    assert metrics(tmp_path / "run")["noise"] == {
        "std": pytest.approx(0.02, rel=0.2),
        "determined": True,
    }


def test_a_full_disk_is_refused_at_once(run, monkeypatch):
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**6, 10**6, 10**5)
    )
    with pytest.raises(li.InputError, match=r"0\.1 MB free"):
        run(f"{MEASURED} observations.path=y.npy noise.std=1")


def test_a_write_that_fails_names_the_file_and_keeps_the_old_one(tmp_path):
    resource = pytest.importorskip("resource")
    save_plain(torch.ones(3), tmp_path / "a.pt")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(OSError, match=r"a\.pt") as raised:
            save_plain(torch.ones(2**23), tmp_path / "a.pt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert [path.name for path in tmp_path.iterdir()] == ["a.pt"]
    assert len(torch.load(tmp_path / "a.pt")) == 3
