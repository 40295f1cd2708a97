"""`latentinv-compare`, and its page in a real browser."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from commands import command

HOSTILE = '=1+1 </script><img src=x onerror="window.hit=1"> & 50%_{a}|\\'
PSNR = np.array([20.0, 24, 22, 30])
RELEASED = Path(__file__).parents[1] / "released/run-format-1"


def write_run(folder, dim, seed, gain, sampler="Langevin", status="finished", **metrics):
    (folder / ".hydra").mkdir(parents=True)
    config = {"seed": seed, "model": {"latent_dim": dim}, "noise": {"std": 0.1}}
    config |= {
        "sampler": {"_target_": f"latentinv.samplers.{sampler}"},
        "label": metrics.pop("label", "a"),
    }
    (folder / ".hydra/config.yaml").write_text(yaml.safe_dump(config))
    (folder / "run.json").write_text(json.dumps({"format": 2, "status": status}))
    if status != "finished":
        return
    psnr, truth = PSNR + gain, np.random.default_rng(0).uniform(size=(4, 1, 6, 6))
    metrics |= {
        "psnr": psnr.mean(),
        "observations": {"psnr": list(psnr)},
        "timings": {"inference": dim},
    }
    metrics["calibration"] = {"levels": [0.5, 0.9], "coverage": [0.45, 0.88]}
    (folder / "metrics.json").write_text(json.dumps(metrics))
    arrays = {
        "truth": truth,
        "mean": truth + 1 / dim,
        "std": 0 * truth + 1 / dim,
        "observation": truth,
    }
    np.savez(folder / "estimates.npz", **arrays)


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    write_run(root / "0", 8, 0, 0)
    write_run(root / "1", 8, 1, 2)
    write_run(root / "2", 16, 0, np.array([3, 5, 3, 5]), converged=False)
    write_run(root / "3", 32, 0, -1, "PCN", misfitting=[1], label=HOSTILE)
    write_run(root / "4", 32, 0, 0, status="failed")
    write_run(root / "5", 32, 0, 0, status="running")
    write_run(root / "10", 32, 0, 0)
    (root / "10/estimates.npz").write_bytes(b"PK")
    return root, command(root, ".", "--out", "out", name="latentinv-compare").stdout


def test_the_tables(compared):
    root, printed = compared
    with (root / "out/runs.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["run"] for row in rows] == ["0", "1", "2", "3", "4", "5", "10"]
    assert [row["status"] for row in rows] == [*["finished"] * 4, "failed", "unfinished", "damaged"]
    assert [row["flags"] for row in rows[1:4]] == ["", "unconverged", "misfitting"]
    assert "noise.std" not in rows[0]
    assert (rows[2]["model.latent_dim"], float(rows[2]["psnr"])) == ("16", 28)
    assert rows[3]["label"] == f"'{HOSTILE}"
    assert "estimates.npz" in rows[6]["note"]
    assert r"\& 50\%\_\{a\}\textbar{}\textbackslash{}" in (root / "out/runs.tex").read_text()
    assert r"\</script\>" in (root / "out/runs.md").read_text()
    assert "28.00" in printed


def test_real_and_released_runs_are_read(home, first, tmp_path):
    command(tmp_path, home / "first", RELEASED, "--out", ".", name="latentinv-compare")
    rows = list(csv.DictReader((tmp_path / "runs.csv").read_text("utf-8").splitlines()))
    assert [(row["status"], row["dataset.size"]) for row in rows] == [
        ("finished", "8"),
        ("finished", "6"),
    ]
    assert float(rows[0]["baselines.tikhonov.psnr"]) > 10


@pytest.fixture
def page(compared):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    from playwright.sync_api import sync_playwright

    address, problems = (compared[0] / "out/index.html").as_uri(), []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: request.url != address and problems.append(request.url))
        page.goto(address)
        yield page
        assert page.evaluate("window.hit") is None
    assert not problems


def names(page):
    return page.locator("#runs tbody td:nth-child(2)").all_inner_texts()


@pytest.mark.browser
def test_sorting_and_filtering(page):
    page.get_by_role("columnheader", name="PSNR").click()
    assert names(page)[:4] == ["2", "1", "0", "3"]
    page.get_by_role("columnheader", name="PSNR").click()
    assert names(page)[:4] == ["3", "0", "1", "2"]
    terms = {
        "model.latent_dim=8": ["0", "1"],
        "psnr>25 -unconverged": ["1"],
        "DAMAGED": ["10"],
        "nothing": [],
    }
    for term, expected in terms.items():
        page.fill("#filter", term)
        assert names(page) == expected
    page.fill("#filter", "pcn")
    assert HOSTILE in page.locator("#runs tbody").inner_text()


@pytest.mark.browser
def test_standard_errors_and_paired_differences(page):
    page.select_option("#key", "model.latent_dim")
    line = page.evaluate("document.getElementById('sweep').data[0]")
    assert (line["x"], line["y"]) == ([8, 16], [25, 28])
    # Four images, and two seeds whose means are 2 apart.
    single = np.var([*PSNR, *PSNR + 2], ddof=1) / 8
    assert line["error_y"]["array"][0] == pytest.approx(
        max(PSNR.var(ddof=1) / 4 + 1 - single, PSNR.var(ddof=1) / 4) ** 0.5
    )
    paired = page.evaluate("document.getElementById('paired').data[0]")
    assert paired["x"] == [-1, 2, 4]
    assert paired["error_x"]["array"] == pytest.approx([0, 0, np.std([3, 5, 3, 5], ddof=1) / 2])


@pytest.mark.browser
def test_chosen_runs_share_their_colour_scales(page):
    page.get_by_role("checkbox", name="1", exact=True).uncheck()
    page.get_by_role("checkbox", name="3", exact=True).check()
    assert page.evaluate("document.getElementById('calibration').data.length") == 3
    spreads = page.locator("#images tbody td:nth-child(5) canvas").evaluate_all(
        "all => all.map(c => c.getContext('2d').getImageData(0, 0, 1, 1).data[0])"
    )
    # Their standard deviations are constant, and fall from run to run.
    assert len(spreads) == 3
    assert spreads[0] > spreads[1] > spreads[2]
