"""From a DICOM series to exports through the command: the right geometry, and no patient."""

import gzip
import zipfile
from pathlib import Path

import nibabel
import pydicom
import pytest
from commands import command, metrics
from jobs import run_job
from numpy.testing import assert_allclose
from series import DETAILS, position, write_series

import latentinv as li
from latentinv.reporting.canvas import Album

STORED = li.data.Leaves(16, 40, value_range=(0, 900)).images("train")[:][:, 0].round().numpy()
BRIEF = ["logger=none", "sampler.max_draws=4", "baselines=[]", "noise.std=500"]
MEASURED = [*BRIEF, "checkpoint=run/prior.ckpt", "observations=file", "export=[nifti]"]
TO_RAS = [-1, -1, 1]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The folder and the output of a job that trained on some slices and measured others."""
    folder = tmp_path_factory.mktemp("scanner")
    write_series(folder / "ct", STORED, name="Quixote.20160422.1.2.3.98764.{}.IMA")
    printed = command(
        folder,
        *("dataset=files", "dataset.path=ct", "dataset.key=0:30", "model=denoising"),
        *("model.widths=[8]", "model.blocks=1", "trainer.max_steps=4", "operator=blur", *BRIEF),
        *("observations=file", "observations.path=ct", "observations.key=36:39"),
        *("observations.truth_path=ct", "observations.truth_key=36:39"),
        *("export=[tiff,nifti,mrc,fits,dicom,mat]", "hydra.run.dir=run"),
        figures=False,
    )
    return folder, printed.both


@pytest.fixture(autouse=True)
def _among_the_files(finished, monkeypatch):
    monkeypatch.chdir(finished[0])
    monkeypatch.setattr(Album, "save", lambda *_: None)


def test_no_detail_of_the_patient_is_anywhere_in_the_run(finished):
    folder, printed = finished
    files = [path for path in folder.rglob("*") if path.is_file() and path.parent.name != "ct"]
    assert {".dcm", ".gz", ".mrc", ".fits", ".tif", ".mat"} <= {path.suffix for path in files}
    texts = [printed.encode(), *(str(path).encode() + path.read_bytes() for path in files)]
    texts += [gzip.decompress(path.read_bytes()) for path in files if path.suffix == ".gz"]
    for path in filter(zipfile.is_zipfile, files):
        with zipfile.ZipFile(path) as archive:
            texts += map(archive.read, archive.namelist())
    for detail in DETAILS:
        forms = [detail.encode(encoding) for encoding in ("ascii", "utf-16-le", "utf-32-le")]
        assert not any(form in text for form in forms for text in texts), detail
    file = pydicom.dcmread("run/dicom/series2_mean/0000.dcm")
    assert not any(own.value for own in file if own.VR in ("DA", "DT", "TM", "PN"))


def assert_placed(path, index, point):
    affine = nibabel.load(path).affine
    assert_allclose((affine @ [*index, 1])[:3], point * TO_RAS, rtol=1e-6)


def test_the_exports_lie_where_the_measured_slices_do(finished):
    posterior = li.load_posterior("run")
    assert list(posterior.names) == [f"series2[{n}]" for n in (36, 37, 38)]
    assert metrics(finished[0] / "run")["observations"]["name"] == list(posterior.names)
    li.export(posterior, ["nifti"], "python", li.read_images("ct", "36:39").places)
    for path in "run/nifti/series2_mean.nii.gz", "python/nifti/series2_mean.nii.gz":
        assert_allclose(nibabel.load(path).get_fdata().T, posterior.mean[:, 0])
        assert_placed(path, [3, 2, 1], position(2.5 * 37, 2, 3))


def test_a_finer_image_has_smaller_pixels():
    given = "observations.path=ct", "observations.key=5:6", "operator=downsampling"
    run_job("finer", *MEASURED, *given, "operator.factor=2")
    # The corner that four fine pixels share is the centre of a measured one.
    assert_placed("finer/nifti/series2_5_mean.nii.gz", [6.5, 4.5, 0], position(12.5, 2, 3))


@pytest.mark.slow
def test_a_sinogram_lends_no_geometry_but_its_truth_does():
    sinogram = li.operators.Tomography((1, 16, 16), angles=16, detectors=16)
    assert sinogram.output_shape[-2:] == (16, 16)
    given = "operator=tomography", "operator.angles=16", "operator.detectors=16"
    given += "observations.path=ct", "observations.key=5:6", "observations.shape=[16,16]"
    run_job("rays", *MEASURED, *given)
    header = nibabel.load("rays/nifti/series2_5_mean.nii.gz").header
    assert (header["sform_code"], header.get_xyzt_units()[0]) == (0, "unknown")
    run_job("known", *MEASURED, *given, "observations.truth_path=ct", "observations.truth_key=8:9")
    assert_placed("known/nifti/series2_5_mean.nii.gz", [3, 2, 0], position(20, 2, 3))


def test_simulated_observations_lie_where_their_test_slices_do():
    given = "dataset=files", "dataset.path=ct", "dataset.key=:30", "dataset.test_key=34:"
    given += "checkpoint=run/prior.ckpt", "observations.count=2", "observations.step=3"
    run_job("simulated", *BRIEF, *given, "operator=identity", "export=[nifti]")
    (path,) = Path("simulated/nifti").glob("*_mean.nii.gz")
    assert_placed(path, [3, 2, 1], position(2.5 * 37, 2, 3))
