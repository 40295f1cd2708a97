"""`latentinv-compare`, and its page in a real browser."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from commands import command

from latentinv.errors import InputError
from latentinv.reporting.dashboard.figure import figure
from latentinv.reporting.dashboard.runs import read_runs
from latentinv.reporting.dashboard.summary import Summary
from latentinv.reporting.dashboard.table import differing

HOSTILE = '=1+1 </script><img src=x onerror="window.hit=1"> & 50%_{a}|\\'
PSNR = np.array([20.0, 24, 22, 30])
# Four images, and two seeds whose means are 2 apart.
POOLED_ERROR = (
    max(PSNR.var(ddof=1) / 4 + 1 - np.var([*PSNR, *PSNR + 2], ddof=1) / 8, PSNR.var(ddof=1) / 4)
    ** 0.5
)
RELEASED = Path(__file__).parents[1] / "released/run-format-1"


def write_run(folder, dim, seed, gain, sampler="Langevin", status="finished", **metrics):
    (folder / ".hydra").mkdir(parents=True)
    config = {"seed": seed, "model": {"latent_dim": dim}, "noise": {"std": 0.1}}
    config |= {
        "sampler": {"_target_": f"latentinv.samplers.{sampler}"},
        "label": metrics.pop("label", "a"),
    }
    config |= metrics.pop("config", {})
    (folder / ".hydra/config.yaml").write_text(yaml.safe_dump(config))
    (folder / "run.json").write_text(json.dumps({"format": 2, "status": status}))
    if status != "finished":
        return
    psnr, truth = PSNR + gain, np.random.default_rng(0).uniform(size=(4, 1, 6, 6))
    metrics |= {
        "psnr": psnr.mean(),
        "observations": {"psnr": list(psnr)} | metrics.get("observations", {}),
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
    write_run(root / "2", 16, 0, np.array([3, 5, 3, 5]), converged=False, unconverged=[3])
    write_run(root / "3", 32, 0, -1, "PCN", misfitting=[1], label=HOSTILE)
    write_run(root / "4", 32, 0, 0, status="failed")
    write_run(root / "5", 32, 0, 0, status="running")
    write_run(root / "10", 32, 0, 0)
    (root / "10/estimates.npz").write_bytes(b"PK")
    return root, command(root, ".", "--out", "out", name="latentinv-compare").stdout


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_the_tables(compared):
    root, printed = compared
    rows = table(root / "out/runs.csv")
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
    rows = table(tmp_path / "runs.csv")
    assert [(row["status"], row["dataset.size"]) for row in rows] == [
        ("finished", "8"),
        ("finished", "6"),
    ]
    assert float(rows[0]["baselines.tikhonov.psnr"]) > 10
    methods = {row["method"]: row for row in table(tmp_path / "runs-summary.csv")}
    assert float(methods["tikhonov"]["psnr"]) == pytest.approx(
        float(rows[0]["baselines.tikhonov.psnr"])
    )
    ours = table(tmp_path / "runs-summary.csv")[0]
    assert float(ours["coverage"]) == pytest.approx(float(rows[0]["coverage"]))


def test_the_summary_pools_seeds(compared):
    out = compared[0] / "out"
    rows = table(out / "runs-summary.csv")
    assert [(row["model.latent_dim"], row["runs"], row["unconverged"]) for row in rows] == [
        ("8", "2", "0"),
        ("16", "1", "1"),
        ("32", "1", "0"),
    ]
    assert (float(rows[0]["psnr"]), float(rows[0]["seconds"])) == (25, 2)
    assert float(rows[0]["psnr_se"]) == pytest.approx(POOLED_ERROR)
    assert rows[2]["label"] == f"'{HOSTILE}"
    assert rf"25.0 $\pm$ {POOLED_ERROR:.1f}" in (out / "runs-summary.tex").read_text()
    assert (out / "runs-summary.pdf").read_bytes().startswith(b"%PDF")
    each = [row for row in table(out / "runs-observations.csv") if row["run"] == "2"]
    assert [(float(row["psnr"]), row["flags"]) for row in each[2:]] == [
        (25, ""),
        (35, "unconverged"),
    ]


def test_differences_are_paired_by_image_and_seed(compared):
    runs = read_runs([compared[0]])
    summary = Summary(runs, ["psnr"], reference="1")
    found = [summary.estimate(row, "psnr") for row in summary.rows]
    assert found == [(0, 0), (4, pytest.approx(np.std([3, 5, 3, 5], ddof=1) / 2)), (-1, 0)]
    assert "$-$1.00" in summary.sheet.latex()
    for metrics, reference in (["psrn"], None), (None, "4"):
        with pytest.raises(InputError):
            Summary(runs, metrics, reference)


def test_the_figure_has_a_line_for_each_other_setting_and_the_best_baseline(tmp_path):
    baselines = {
        name: {"observations": {"psnr": [own] * 4}} for name, own in [("tv", 9), ("fbp", 5)]
    }
    for number, (dim, sampler) in enumerate([(32, "PCN"), (8, "PCN"), (8, "HMC"), (16, "HMC")]):
        write_run(tmp_path / str(number), dim, 0, number, sampler, baselines=baselines)
    summary = Summary(read_runs([tmp_path]), ["psnr"], None)
    (axes,) = figure(summary, None).axes
    lines = {own.get_label(): own.lines[0].get_ydata().tolist() for own in axes.containers}
    assert lines == {"PCN": [25, 24], "HMC": [26, 27], "tv": [9, 9, 9]}
    assert [label.get_text() for label in axes.get_xticklabels()] == ["8", "16", "32"]


def test_a_repeated_run_keeps_a_row_of_its_own(tmp_path):
    for gain in 0, 3:
        write_run(tmp_path / str(gain), 8, 0, gain)
    summary = Summary(read_runs([tmp_path]), None, None)
    assert [summary.estimate(row, "psnr")[0] for row in summary.rows] == [24, 27]


def test_chance_misfits_and_unused_settings_do_not_show(tmp_path):
    hundred = {"observations": {"p_value": [0.5] * 100}}
    write_run(tmp_path / "0", 8, 0, 0, misfitting=[0, 1], **hundred)
    given = {"config": {"checkpoint": "prior.ckpt"}, "prior": {"latent_dim": 8}}
    write_run(tmp_path / "1", 24, 0, 0, misfitting=[*range(6)], **hundred, **given)
    runs = read_runs([tmp_path])
    assert [run.flags for run in runs] == [[], ["misfitting"]]
    assert "model.latent_dim" not in differing(runs)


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


@pytest.mark.slow
@pytest.mark.browser
def test_sorting_and_filtering(page):
    page.get_by_role("columnheader", name="PSNR").click()
    assert names(page)[:4] == ["2", "1", "0", "3"]
    page.get_by_role("columnheader", name="PSNR").click()
    assert names(page)[:4] == ["3", "0", "1", "2"]
    terms = {
        "model.latent_dim=8": ["0", "1"],
        "latent_dim=16": ["2"],
        "psnr>25 -unconverged": ["1"],
        "DAMAGED": ["10"],
        "nothing": [],
    }
    for term, expected in terms.items():
        page.fill("#filter", term)
        assert names(page) == expected
    page.fill("#filter", "pcn")
    assert HOSTILE in page.locator("#runs tbody").inner_text()


@pytest.mark.slow
@pytest.mark.browser
def test_standard_errors_and_paired_differences(page):
    page.select_option("#key", "model.latent_dim")
    line = page.evaluate("document.getElementById('sweep').data[0]")
    assert (line["x"], line["y"]) == ([8, 16], [25, 28])
    assert line["error_y"]["array"][0] == pytest.approx(POOLED_ERROR)
    paired = page.evaluate("document.getElementById('paired').data[0]")
    assert paired["x"] == [-1, 2, 4]
    assert paired["error_x"]["array"] == pytest.approx([0, 0, np.std([3, 5, 3, 5], ddof=1) / 2])


@pytest.mark.slow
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
