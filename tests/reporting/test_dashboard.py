"""`latentinv-compare`: its tables, its filter and its figure. `test_page.py` has the page."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import command
from made_up_runs import FILTERS, HOSTILE, PSNR, UNEVEN, table, write_run, write_sweep

import latentinv as li
from latentinv.errors import InputError
from latentinv.reporting.dashboard import lookup
from latentinv.reporting.dashboard.figure import figure
from latentinv.reporting.dashboard.filtering import Catalogue
from latentinv.reporting.dashboard.pictures import Gallery, read_images
from latentinv.reporting.dashboard.runs import differing, read_runs
from latentinv.reporting.dashboard.settings import SHORT, short_texts
from latentinv.reporting.dashboard.summary import Summary

RELEASED = Path(__file__).parents[1] / "released"


def clustered_error(values):
    """The standard error of the mean of a full table (seed, image)."""
    parts = values.mean(0), values.mean(1), values.ravel()
    images, seeds, single = (own.var(ddof=1) / len(own) for own in parts)
    return max(images + seeds - single, images, seeds) ** 0.5


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    write_sweep(root := tmp_path_factory.mktemp("runs"))
    return root, command(root, ".", "--out", "out", name="latentinv-compare").stdout


@pytest.fixture(scope="module")
def runs(compared):
    return read_runs([compared[0]])


def summary_of(folder, **options):
    return Summary(read_runs([folder]), ["psnr"], **options)


def means(summary, *keys):
    """Each row's method, its values of `keys`, its number of runs and its PSNR."""
    wanted = "method", *keys, "runs"
    return [(*map(row.get, wanted), float(row["psnr"])) for row in table(summary.csv())]


def test_the_tables(compared):
    root, printed = compared
    rows = table((root / "out/runs.csv").read_text())
    assert [row["run"] for row in rows] == [*"012345678", "10"]
    assert [row["status"] for row in rows[6:]] == ["finished", "failed", "unfinished", "damaged"]
    assert [row["flags"] for row in rows[::3]] == ["", "unconverged", "misfitting", ""]
    assert "noise.std" not in rows[0]
    assert (rows[3]["model.latent_dim"], float(rows[3]["psnr"])) == ("16", 28)
    assert rows[6]["label"] == f"'{HOSTILE}"
    assert "estimates.npz" in rows[9]["note"]
    assert r"\& 50\%\_\{a\}\textbar{}\textbackslash{}" in (root / "out/runs.tex").read_text()
    assert r"\</script\>" in (root / "out/runs.md").read_text()
    assert "28.00" in printed
    each = table((root / "out/runs-observations.csv").read_text())
    ours = [row for row in each if (row["run"], row["method"]) == ("3", "latentinv")]
    assert [(float(row["psnr"]), row["flags"]) for row in ours[2:]] == [
        (25, ""),
        (35, "unconverged"),
    ]


def test_seconds_are_for_one_image_everywhere(compared):
    out = compared[0] / "out"
    run = table((out / "runs.csv").read_text())[0]
    rows = {row["method"]: row for row in table((out / "runs-summary.csv").read_text())[::-1]}
    assert float(run["seconds"]) == float(rows["latentinv"]["seconds"]) == 8 / 4
    assert float(run["baselines.tv.seconds"]) == float(rows["tv"]["seconds"]) == 2 / 4
    assert (float(run["timings.inference"]), float(run["timings.baselines.tv"])) == (8, 2)
    heading, _, first, *_ = (out / "runs.md").read_text().splitlines()
    assert heading.endswith("| Seconds per image |")
    assert first.endswith("| 2.00 |")


def test_the_summary_pools_seeds(compared):
    out = compared[0] / "out"
    rows = table((out / "runs-summary.csv").read_text())
    assert [(row["model.latent_dim"], row["run_names"], row["unconverged"]) for row in rows] == [
        ("8", "0 1 2", "0"),
        ("16", "3 4 5", "1"),
        ("32", "6", "0"),
        *[("", "0 1 2", "")] * 2,
    ]
    values = np.array([PSNR, PSNR + 2, PSNR + UNEVEN / 3])
    mean, error = values.mean(), clustered_error(values)
    assert (float(rows[0]["psnr"]), float(rows[0]["psnr_se"])) == pytest.approx((mean, error))
    assert rows[2]["label"] == rows[4]["method"] == f"'{HOSTILE}"
    assert rf"{mean:.1f} $\pm$ {error:.1f}" in (out / "runs-summary.tex").read_text()
    assert (out / "runs-summary.pdf").read_bytes().startswith(b"%PDF")


def test_every_omission_is_stated(compared):
    root, printed = compared
    stated = (
        "Left out as failed: run 7. Left out as unfinished: run 8. Left out as damaged: run 10."
    )
    assert stated in printed
    assert stated in (root / "out/runs-summary.md").read_text()
    assert "damaged" in (root / "out/runs-summary.tex").read_text()


def test_differences_are_paired_by_image_and_seed(runs):
    gaps = np.array([UNEVEN, 2 * UNEVEN - 2, 6 - UNEVEN / 3])
    summary = Summary(runs, ["psnr"], reference="1")
    found = [summary.estimate(row, "psnr") for row in summary.rows[:3]]
    assert found == [(0, 0), pytest.approx((gaps.mean(), clustered_error(gaps))), (-1, 0)]
    # The filter hides seed 0 of the second row, so the reference's seed 0 must go too.
    kept = Summary(runs, ["psnr"], reference="1", where="converged")
    wanted = gaps[1:].mean(), clustered_error(gaps[1:])
    assert kept.estimate(kept.rows[1], "psnr") == pytest.approx(wanted)
    for options in {"metrics": ["psrn"]}, {"reference": "7"}, {"reference": "3", "where": "run=0"}:
        with pytest.raises(InputError):
            Summary(runs, **options)


def test_seeds_pair_although_only_one_operator_takes_a_seed(tmp_path):
    for seed in 0, 1:
        write_run(tmp_path / f"a{seed}", seed=seed, gain=5 * seed)
        operator = {"_target_": "latentinv.operators.Subsampling", "seed": seed}
        write_run(
            tmp_path / f"b{seed}", seed=seed, gain=5 * seed + 1, config={"operator": operator}
        )
    summary = summary_of(tmp_path, reference="a0")
    assert summary.estimate(summary.rows[1], "psnr") == (1, 0)


def test_differences_use_only_the_images_that_both_have(tmp_path):
    images = np.random.default_rng(1).uniform(size=(8, 1, 6, 6))
    for name, dim, chosen in ("a", 8, [0, 1, 2, 3]), ("b", 16, [3, 2, 4]), ("c", 32, [5, 6]):
        write_run(tmp_path / name, dim, truth=images[chosen])
    summary = summary_of(tmp_path, reference="a")
    found = [summary.estimate(row, "psnr") for row in summary.rows[1:]]
    assert found == [pytest.approx((np.mean([20 - 30, 24 - 22]), 6)), (None, None)]


def test_a_table_of_differences_says_so(runs):
    summary = Summary(runs, ["psnr"], reference="4")
    row = table(summary.csv())[0]
    assert {"psnr_difference", "psnr_difference_se"} == {key for key in row if "psnr" in key}
    assert row["reference"] == "3 4 5"
    for text in summary.sheet.markdown(), summary.sheet.latex():
        assert "latentinv (reference)" in text
        assert "Paired differences" in text
    assert "Δ PSNR" in summary.sheet.markdown()
    assert "(runs 3, 4, 5)" in summary.sheet.markdown()
    assert "$-$" in summary.sheet.latex()
    assert "minus the reference" in figure(summary, None).texts[0].get_text().replace("\n", " ")


@pytest.mark.parametrize(("text", "wanted"), FILTERS.items())
def test_the_filter(runs, text, wanted):
    if wanted.strip("0123456789 "):
        with pytest.raises(InputError, match=wanted):
            Catalogue.of(runs).matching(text)
    else:
        kept = Catalogue.of(runs).matching(text)
        assert [run.name for run, own in zip(runs, kept, strict=True) if own] == wanted.split()


def test_the_command_takes_the_filter(compared, tmp_path):
    filters = "--filter", "-unconverged", "--filter", "latent_dim=16"
    command(tmp_path, compared[0], *filters, "--out", ".", name="latentinv-compare")
    assert [row["run"] for row in table((tmp_path / "runs.csv").read_text())] == ["4", "5"]
    ours = table((tmp_path / "runs-summary.csv").read_text())[0]
    assert (ours["runs"], float(ours["psnr"])) == ("2", 31)
    assert "-unconverged latent\\_dim=16" in (tmp_path / "runs-summary.md").read_text()
    with pytest.raises(InputError, match="none of the 10 runs"):
        li.compare(compared[0], out=tmp_path, filter="nothing")


def blur(**more):
    return {"config": {"operator": {"_target_": "latentinv.operators.Blur"} | more}}


def checkpoint(content):
    return {"config": {"checkpoint": "prior.ckpt"}, "record": {"inputs": {"checkpoint": content}}}


@pytest.mark.parametrize(
    ("first", "second", "key"),
    [
        (blur(), blur(third=1), "operator.third"),
        (blur(), blur(third=None), "operator.third"),
        (checkpoint("aaaa"), checkpoint("bbbb"), "checkpoint.hash"),
        ({"record": {"prior_hash": "a"}}, {"record": {"prior_hash": "b"}}, "prior.training"),
        ({}, {"record": {"versions": {"latentinv": "0.3.0"}}}, "version"),
    ],
)
def test_runs_that_differ_in_more_than_seed_are_separate_and_named(tmp_path, first, second, key):
    write_run(tmp_path / "a", seed=0, **first)
    write_run(tmp_path / "b", seed=1, gain=2, **second)
    write_run(tmp_path / "c", 16, **first)
    summary = summary_of(tmp_path, where="run=a,b")
    assert (summary.keys, [len(row.runs) for row in summary.rows]) == ([key], [1, 1])
    assert summary.phrases(summary.rows[0]) != summary.phrases(summary.rows[1])
    assert key in summary_of(tmp_path).keys


def test_priors_that_differ_by_their_seed_are_pooled(tmp_path):
    for seed in 0, 1:
        own = {"config": {"trainer": {"seed": seed}}, "record": {"prior_hash": str(seed)}}
        write_run(tmp_path / str(seed), seed=seed, gain=2 * seed, **own)
    assert means(summary_of(tmp_path)) == [("latentinv", "2", 25)]


def test_a_repeated_sweep_keeps_rows_of_its_own(tmp_path):
    for name, seed, gain in ("a0", 0, 0), ("a1", 1, 2), ("b0", 0, 3), ("b1", 1, 5):
        write_run(tmp_path / name, seed=seed, gain=gain)
    wanted = [("latentinv", "1", "2", 25), ("latentinv", "2", "2", 28)]
    assert means(summary_of(tmp_path), "repeat") == wanted


@pytest.mark.parametrize("name", ["dpir", "unet", "mean", "tv_std", "a.observations.b", HOSTILE])
def test_a_baseline_has_a_row_for_each_prior_that_changes_its_results(tmp_path, name):
    for number, (dim, sampler) in enumerate([(8, "PCN"), (8, "HMC"), (16, "PCN"), (16, "HMC")]):
        write_run(tmp_path / str(number), dim, sampler=sampler, baselines={"tv": -5, name: -dim})
    summary = summary_of(tmp_path)
    found = [(row.method, row.settings, summary.estimate(row, "psnr")[0]) for row in summary.rows]
    key = "model.latent_dim"
    assert found[4:] == [("tv", {}, 19), (name, {key: 8}, 16), (name, {key: 16}, 8)]
    images = read_images(summary.runs[0])[0]
    assert set(images["tv"]) == set(images[name]) == {"mean", "error"}
    np.testing.assert_allclose(images[name]["error"], 8 / 50)


def test_results_from_elsewhere_are_pooled_over_seeds_and_keep_their_name(tmp_path):
    for seed in 0, 1:
        config = {"baseline": {"external": {"latentinv": f"old-{seed}.npy"}}}
        write_run(tmp_path / str(seed), seed=seed, baselines={"latentinv": seed}, config=config)
    wanted = [("latentinv", "2", 24), ("latentinv (baseline)", "2", 24.5)]
    assert means(summary_of(tmp_path)) == wanted


def test_a_baselines_own_setting_splits_only_its_rows(tmp_path):
    for weight in 1, 2:
        config = {"baseline": {"tv": {"weight": weight}}}
        write_run(tmp_path / str(weight), baselines={"tv": -weight, "fbp": -9}, config=config)
    assert [own[:2] for own in means(summary_of(tmp_path), "baseline.tv.weight")] == [
        *[("latentinv", ""), ("tv", "1"), ("fbp", ""), ("tv", "2")]
    ]


def test_a_baselines_coverage_counts_pixels(tmp_path):
    write_run(tmp_path / "0", baselines={"unet": 0})
    metrics = json.loads((file := tmp_path / "0/metrics.json").read_text())
    each = {"coverage": [1, 1, 0.5, 0.5], "uncertain_pixels": [1, 1, 4, 4]}
    metrics["baselines"]["unet"]["observations"] |= each
    file.write_text(json.dumps(metrics))
    summary = summary_of(tmp_path)
    assert summary.estimate(summary.rows[1], "coverage")[0] == pytest.approx(0.6)


def test_real_and_released_runs_are_read(home, first, tmp_path):
    li.compare(home / "first", RELEASED, out=tmp_path)
    rows = table((tmp_path / "runs.csv").read_text())
    assert [row["status"] for row in rows] == ["finished"] * 4
    assert [row["dataset.size"] for row in rows[:2]] == ["8", "6"]
    summary = table((tmp_path / "runs-summary.csv").read_text())
    for run, ours in zip(rows, summary, strict=False):
        assert ours["run_names"] == run["run"]
        assert float(ours["psnr"]) == pytest.approx(float(run["psnr"]))
    assert float(summary[0]["coverage"]) == pytest.approx(float(rows[0]["coverage"]))
    tikhonov = next(row for row in summary if row["method"] == "tikhonov")
    assert float(tikhonov["psnr"]) == pytest.approx(float(rows[0]["baselines.tikhonov.psnr"]))


@pytest.mark.parametrize("name", ["prior.ckpt", "estimates.npz", "baselines.npz"])
def test_a_run_that_has_lost_a_file_keeps_its_results(tmp_path, name):
    for seed in 0, 1:
        record = {"files": {name: 1}} if seed else {}
        write_run(tmp_path / str(seed), seed=seed, gain=2 * seed, record=record)
    (tmp_path / "1" / name).unlink(missing_ok=True)
    summary = summary_of(tmp_path)
    wanted = 25, clustered_error(np.array([PSNR, PSNR + 2]))
    assert summary.estimate(*summary.rows, "psnr") == pytest.approx(wanted)
    assert name in table(summary.tables.csv(summary.runs))[1]["note"]


def test_the_figure_has_a_line_for_each_other_setting_and_the_best_baseline(tmp_path):
    for number, (dim, sampler) in enumerate([(32, "PCN"), (8, "PCN"), (8, "HMC"), (16, "HMC")]):
        write_run(tmp_path / str(number), dim, 0, number, sampler, baselines={"tv": -9, "fbp": -12})
    (axes,) = figure(summary_of(tmp_path), None).axes
    lines = {own.get_label(): own.lines[0].get_ydata().tolist() for own in axes.containers}
    assert lines == {"PCN": [25, 24], "HMC": [26, 27], "tv": [15, 15, 15]}
    assert [label.get_text() for label in axes.get_xticklabels()] == ["8", "16", "32"]


def test_a_legend_leaves_out_the_many_settings_that_go_together(tmp_path):
    for number, (dim, sampler) in enumerate([(8, "PCN"), (16, "PCN"), (8, "HMC"), (16, "HMC")]):
        write_run(
            tmp_path / str(number), dim, 0, 0, sampler, config=dict.fromkeys("abcde", sampler)
        )
    (axes,) = figure(summary_of(tmp_path), "model.latent_dim").axes
    assert [own.get_label() for own in axes.containers] == ["PCN", "HMC"]


@pytest.mark.parametrize("status", ["failed", "finished"])
def test_runs_without_an_inversion_can_be_listed(tmp_path, status):
    write_run(tmp_path / "0", status=status)
    (tmp_path / "0/estimates.npz").unlink(missing_ok=True)
    (tmp_path / "0/metrics.json").write_text('{"prior": {"validation_elbo": -2}}')
    assert li.compare(tmp_path).is_file()
    assert [row["status"] for row in table((tmp_path / "runs.csv").read_text())] == [status]


def test_chance_misfits_and_unused_settings_do_not_show(tmp_path):
    hundred = {"observations": {"p_value": [0.5] * 100}}
    write_run(tmp_path / "0", misfitting=[0, 1], **hundred)
    given = {"config": {"checkpoint": "prior.ckpt"}, "prior": {"latent_dim": 8}}
    write_run(tmp_path / "1", 24, misfitting=[*range(6)], **hundred, **given)
    runs = read_runs([tmp_path])
    assert [run.flags for run in runs] == [[], ["misfitting"]]
    assert differing(runs) == ["checkpoint"]


def test_long_names_are_cut_to_where_they_differ():
    names = [f"a/long/shared/start/{own}/and/a/long/end/seed={n}" for own in "xy" for n in (1, 11)]
    short = list(short_texts([*names, "brief"]).values())
    assert len(set(short)) == 5
    assert max(map(len, short)) <= SHORT
    assert short[3].startswith("…y") and short[3].endswith("seed=11") and short[4] == "brief"


def test_a_large_sweep_keeps_the_estimates_over_all_seeds(runs, monkeypatch):
    summary = Summary(runs, ["psnr"], "0")
    assert len(lookup.lookup(summary, [None], ["psnr"])[0]["subsets"][3]) == 2**3 - 1
    monkeypatch.setattr(lookup, "MOST_ESTIMATES", 7)
    index, numbers = lookup.lookup(summary, summary.rows[:3], ["psnr"])
    assert index["subsets"][3] == ["111"]
    assert numbers.tolist() == [list(summary.estimate(row, "psnr")) for row in summary.rows]


def test_with_many_seeds_the_page_has_ranges_of_them(tmp_path, monkeypatch):
    for seed in range(10):
        write_run(tmp_path / str(seed), seed=seed, gain=seed)
    monkeypatch.setattr(lookup, "MOST_ESTIMATES", 100)
    index, numbers = lookup.lookup(summary_of(tmp_path), [None], ["psnr"])
    found = dict(zip(index["subsets"][10], numbers[:, 0], strict=True))
    assert len(found) <= 100
    assert (found["1111100000"], found["0000111111"], found["1111111110"]) == (26, 30.5, 28)


def test_pictures_are_whole_until_their_room_runs_out(tmp_path):
    for dim in 8, 16:
        truth = np.random.default_rng(0).uniform(size=(4, 1, 600, 300)).astype("f4")
        write_run(tmp_path / str(dim), dim, truth=truth)
    runs = read_runs([tmp_path])
    for room, wanted in (1e7, [600] * 4), (2e6, [600, 300, 300]), (2e5, [150]):
        (gallery := Gallery()).add_observations(runs, room)
        assert sum(map(len, gallery.store)) * 0.75 <= room
        for observations in gallery.observations.values():
            sizes = [own["methods"][0]["pictures"]["mean"]["stored"] for own in observations]
            assert sizes[: len(wanted)] == [(1, height, height // 2) for height in wanted]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(tmp_path):
    names = [HOSTILE, "[a]*~^#--!`", "Größe çñø σΔλ µ×° … 字 🙂 þ", "\\input{x}\n\n%"]
    for number, name in enumerate(names):
        own = {"config": {"label": name, name: number}, "baselines": {name: -number}}
        write_run(tmp_path / f"{number} {name[:9].replace('/', '')}", **own)
    write_run(tmp_path / "lost_#1", status="failed")
    runs = read_runs([tmp_path])
    summary = Summary(runs, reference=runs[1].name, where='-"&_%"')
    (tmp_path / "runs.tex").write_text(summary.tables.headline(runs).latex(), "utf-8")
    (tmp_path / "summary.tex").write_text(summary.sheet.latex(), "utf-8")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\tracinglostchars=3 \begin{document}"
        r"\input{runs}\begin{table}\input{summary}\caption{Ours}\end{table}\end{document}"
    )
    line = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-2000:]
    assert (tmp_path / "paper.pdf").stat().st_size
