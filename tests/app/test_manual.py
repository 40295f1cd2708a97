"""The manual's commands give their results, on tiny stand-ins for their data and tiny budgets."""

import gzip
import itertools
import os
import re
import shlex
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from commands import command, metrics
from omegaconf import OmegaConf
from promises import check_comparison, check_job, check_table, run_folders
from scans import write_scan, write_truth

import latentinv as li
from latentinv.data.idx import TEST, TRAIN

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Its command needs stacks, and test_volumes.py runs it.
PAGES.remove(ROOT / "docs/volumes.md")
SMALL = {
    **{"model.latent_dim": 2, "trainer.max_epochs": 1, "trainer.residual_steps": 2},
    **{"sampler.chains": 4, "sampler.max_draws": 4, "sampler.cooling": 1, "logger": "none"},
}
DENOISING = {
    **{"model.widths": "[8]", "model.blocks": 1, "trainer.max_steps": 4},
    **{"sampler.max_draws": 4, "logger": "none"},
}
STUDIES = {
    "samplers": "study.evaluations=2000",
    "stability": "study.sizes=[1.0]",
    "latent_dimension": "study.dimensions=[2]",
    "compressed_sensing": "study.counts=[8]",
    "htc2022": "baselines=[]",
}
# The private Slurm of test_slurm.py has no such names, and W&B's workspace needs a server.
DROPPED = ("hydra/launcher", "hydra.launcher.", "hydra.sweeper.n_trials")
NOT_RUN = ("latentinv-workspace", "benchmark.py", "families.py", "mutations.py", "projectors.py")
# What makes each script brief, and the rows of its table.
SCRIPTS = {
    "baselines.py": ("--count 1", 7),
    "derived.py": ("--count 1", 6),
    "evidence.py": ("--count 1 --seeds 2", 5),
    "forecasts.py": ("--count 1 --problems denoise", 1),
    "htc2022.py": ("", None),
    "likelihoods.py": ("--count 1 --max-draws 4", 4),
    "many_examples.py": ("--count 100 --steps 2", 1),
    "memory.py": ("--count 1", 1),
    "reference.py": ("--check", None),
    "sizes.py": ("--sizes 8 --problems blur --training dataset.count=200 trainer.max_epochs=1", 1),
    "suite.py": ("--count 1", 15),
    "wrong_prior.py": ("--count 1 --root outputs/data/mnist", 5),
}
# The others are benchmarks, which train or sample at the full budget.
BRIEF = ("htc2022.py", "memory.py", "reference.py", *NOT_RUN)


def commands(page):
    """Those in blocks, and those in the text that have no gap to fill in."""
    text = page.read_text("utf-8")
    blocks = "".join(re.findall(r"```bash\n(.*?)```", text, re.S)).replace("\\\n", " ")
    spans = re.findall(r"`([^`]+)`", re.sub(r"```.*?```", "", text, flags=re.S))
    lines = blocks.splitlines() + [
        s for s in spans if re.search(r"=|scripts/", s) and "..." not in s
    ]
    for line in lines:
        line = re.sub(r"^(scripts/run (--extras \S+ )?)?(python )?", "", " ".join(line.split()))
        if re.match(r"latentinv(-\w+)?( |$)|scripts/\w+\.py", line) and "[overrides]" not in line:
            yield shlex.split(line, comments=True)


def denoises(given):
    """Whether a command is about the denoising prior, which the tiny stand-ins would not get."""
    chosen = given.get("model") == "denoising" or "model.widths" in given
    return (
        chosen or given.get("dataset") == "leaves" or "set12" in given.get("dataset.test_path", "")
    )


def shrunk(arguments):
    given = dict(argument.partition("=")[::2] for argument in arguments)
    small = dict(DENOISING if denoises(given) else SMALL)
    if "observations.path" not in given:
        small["observations.count"] = 2
    if "pcn" in given.get("sampler", ""):
        del small["sampler.cooling"]
    if given.get("dataset") == "leaves":
        small |= {"dataset.size": 24, "dataset.count": 30}
    if given.get("experiment") != "htc2022" and not denoises(given):
        small["model.hidden"] = "[16]"
    if "checkpoint" in given:
        return arguments
    digits = given.get("experiment") in ("latent_dimension", "compressed_sensing", "head_ct")
    if given.get("dataset", "phantoms") == "phantoms" and not digits:
        small |= {"dataset.size": 8, "dataset.count": 200}
    if "observations.shards" in given:
        small |= {"observations.shards": 2, "observations.shard": "range(2)"}
    if "hydra/sweeper" in given:
        small |= {"hydra.sweeper.n_trials": 1, "model.latent_dim": "range(2,4)"}
    kept = [own for own in arguments if not own.startswith((*DROPPED, *(f"{k}=" for k in small)))]
    # Of a sweep's values, the last one serves.
    kept = [own if "[" in own else re.sub(r"=.*,", "=", own) for own in kept]
    if "," in given.get("model.latent_dim", "") and "hydra/sweeper" not in given:
        small["model.latent_dim"] = "2,3"
    extra = [STUDIES[given["experiment"]]] if given.get("experiment") in STUDIES else []
    return [*kept, *(f"{key}={value}" for key, value in small.items()), *extra]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A working folder with everything that the commands name."""
    home = tmp_path_factory.mktemp("manual")
    images = (255 * li.data.Phantoms(size=8, count=300).images("train")[:, 0]).byte().numpy()
    for name in "mnist", "fashion_mnist":
        (root := home / "outputs/data" / name).mkdir(parents=True)
        for file in TRAIN, TEST:
            (root / file).write_bytes(struct.pack(">4I", 0x803, *images.shape) + images.tobytes())
            labels = gzip.compress(bytes(8) + bytes(number % 10 for number in range(300)))
            (root / f"{file.partition('-')[0]}-labels-idx1-ubyte.gz").write_bytes(labels)
    noisy = images + np.random.default_rng(0).normal(0, 5, images.shape).astype("f4")
    for name, stack in ("examples", images[:60]), ("measured", noisy[:2]):
        (home / name).mkdir()
        for number, image in enumerate(stack):
            tifffile.imwrite(home / name / f"{number:02}.tif", image)
    tifffile.imwrite(home / "psf.tif", np.ones((3, 3), "u1"))
    for name, own in ("train.npz", images[:200]), ("test.npz", images[200:]):
        np.savez(home / name, images=own)
    (home / "set12").mkdir()
    for side in 12, 17:
        scene = li.data.Leaves(side, value_range=(0, 255)).images("test")[:1]
        tifffile.imwrite(home / f"set12/{side}.tif", scene[0, 0].byte().numpy())
    (home / "frames").mkdir()
    light = np.add.outer(np.arange(48.0), np.arange(48.0))
    tifffile.imwrite(
        home / "frames/a.tif", 2 * np.random.default_rng(0).poisson(light).astype("u2")
    )
    np.save(home / "first200.npy", images[:200] / 255)
    disc = li.data.Discs().images("test")[0]
    (scans := home / "FOLDER").mkdir()
    write_scan(scans / "htc2022_solid_disc_full.mat", disc, np.arange(0, 361, 6.0), "CtDataFull")
    write_truth(scans / "htc2022_solid_disc_full_recon_fbp_seg.mat", disc)
    write_scan(home / "htc2022_01a_limited.mat", disc, np.arange(0, 61, 3.0), "CtDataLimited")
    options = {"options": {"hidden": [16]}, "max_epochs": 20, "residual_steps": 10}
    li.train(images[:, None] / 255, 2, value_range=(0, 1), **options).save(home / "PRIOR")
    return home


def pages(kind):
    """Each page with its commands that start with `kind`."""
    found = {p.name: [own for own in commands(p) if own[0].startswith(kind)] for p in PAGES}
    return [pytest.param(lines, id=name) for name, lines in found.items() if lines]


def expected_images(given):
    """The shape and the number of the images that a shrunk job is about."""
    if given.get("experiment") == "htc2022":
        return (1, 8, 8), len(given.get("study.starts", "0").split(","))
    if given.get("observations.path") == "frames/":
        return (1, 48, 48), 1
    side = 17 if given.get("dataset.test_path") == "set12" else 8
    return (1, side, side), 2 // int(given.get("observations.shards", 1))


def run_jobs(folder, program, arguments):
    line = shrunk(arguments)
    given = dict(own.partition("=")[::2] for own in line)
    printed = command(folder, *line, name=program).stdout
    runs, dimensions = run_folders(printed), given.get("model.latent_dim", "").split(",")
    if "hydra/sweeper" in given:
        assert len(runs) == 1
        best = OmegaConf.load(runs[0].with_name("optimization_results.yaml")).best_value
        assert best == metrics(runs[0])[given["objective"]]
    else:
        assert len(runs) == len(dimensions) * int(given.get("observations.shards", 1))
    for run in runs:
        assert run.is_relative_to(
            folder / given.get("hydra.run.dir", given.get("hydra.sweep.dir", "outputs"))
        )
        check_job(run, *expected_images(given), train_only=program == "latentinv-train")
        if psnr := metrics(run).get("psnr"):
            assert f"{psnr:.4g}" in printed


@pytest.fixture(scope="module")
def checked():
    """The single jobs so far. Several pages give the same one."""
    return []


@pytest.mark.parametrize("lines", pages("latentinv"))
@pytest.mark.slow
def test_the_commands_of_a_page_give_their_results(lines, folder, checked):
    shutil.rmtree(folder / "outputs/first", ignore_errors=True)
    for line in lines:
        program, *arguments = line
        if program in NOT_RUN or line in checked:
            continue
        if "--help" in arguments:
            assert "operator: blur, " in command(folder, *arguments, name=program).stdout
        elif program == "latentinv-compare":
            assert "index.html" in command(folder, *arguments, name=program).stdout
            wanted = dict(itertools.pairwise(arguments)).get("--metrics", "psnr,coverage")
            check_comparison(folder / arguments[0], wanted.split(","))
        elif program == "latentinv-merge":
            (merged,) = run_folders(command(folder, *arguments, name=program).stdout)
            check_job(merged, *expected_images({}))
            shards = [li.load_posterior(merged.with_name(name)).mean for name in "01"]
            assert torch.equal(li.load_posterior(merged).mean, torch.cat(shards))
        else:
            run_jobs(folder, program, arguments)
            checked += [] if "-m" in arguments else [line]


def scripts():
    """Each different call of a script, once."""
    lines = [line for page in pages("scripts/") for line in page.values[0]]
    for text, (program, *_) in {" ".join(line): line for line in lines}.items():
        yield pytest.param(text, marks=() if program.endswith(BRIEF) else pytest.mark.slow)


@pytest.mark.parametrize("line", list(scripts()))
def test_a_script_prints_its_table(line, folder):
    program, *arguments = ["1" if own == "N" else own for own in line.split()]
    script = ROOT / program
    assert script.exists()
    if script.name in NOT_RUN:
        return
    if "outputs/mnist/prior.ckpt" in arguments:
        (training,) = (own for own in commands(ROOT / "docs/method.md") if "-train" in own[0])
        command(folder, *shrunk(training[1:]), name=training[0])
    extra, rows = SCRIPTS[script.name]
    printed = command(folder, *arguments, *extra.split(), name=script).stdout
    if script.name == "reference.py":
        # It prints only if the page is out of date.
        assert not printed
    elif script.name == "htc2022.py":
        raw, corrected, white = map(float, re.findall(r": (\S+) mm", printed))
        assert raw > corrected >= 0
        assert 0 <= white < raw
    else:
        check_table(printed, 5 if "--priors" in arguments else rows)


def test_a_figure_is_made_by_name(folder):
    (prior := folder / "outputs/figures/mnist").mkdir(parents=True)
    shutil.copy(folder / "PRIOR", prior / "prior.ckpt")
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    line = [ROOT / "scripts/figures", "sensing"]
    subprocess.run(line, cwd=folder, env=os.environ | path, check=True, timeout=400)
    assert (folder / "outputs/figures/images/sensing.png").stat().st_size
    check_job(folder / "outputs/figures/sensing", (1, 8, 8), 4)


@pytest.mark.slow
def test_the_readmes_python_runs():
    (code,) = re.findall(r"```python\n(.*?)```", PAGES[0].read_text("utf-8"), re.S)
    exec(code, found := {})
    assert found["post"].converged.all()
    assert 0.85 < li.score(found["post"], found["images"][:8]).overall["coverage"] < 0.97
