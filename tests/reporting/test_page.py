"""The dashboard's page in a real browser. The tests share a tab, which takes seconds to open."""

import io
import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
from commands import command
from made_up_runs import FILTERS, HOSTILE, WARNINGS, table, write_run, write_sweep
from PIL import Image

import latentinv as li
from latentinv.errors import InputError
from latentinv.reporting.dashboard.filtering import NUMBER, Catalogue
from latentinv.reporting.dashboard.runs import read_runs
from latentinv.reporting.dashboard.summary import Summary

pytestmark = [
    pytest.mark.slow,
    pytest.mark.browser,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium"),
]

# All that a reader sees of the view: controls, tables, plotted points, and the pixels of images.
SEEN = """() => [
  [...document.querySelectorAll("input, select")].map((own) => [own.value, own.checked]),
  [...document.querySelectorAll("table, h2, h3, dialog[open]")].map((own) => own.innerText),
  [...document.querySelectorAll(".js-plotly-plot")].map((own) => [
    own.data.map(({ x, y }) => String([x, y])), own.layout.xaxis.range.map((x) => x.toFixed(3))]),
  [...document.querySelectorAll("#images canvas")].map((own) => own.toDataURL()),
]"""
# The red of each tile of a kind, at a point that is given as shares of its width and height.
REDS = """([kind, x, y]) => [...document.querySelectorAll(`canvas[data-kind=${kind}]`)].map(
  (own) => own.getContext("2d").getImageData(x * own.width, y * own.height, 1, 1).data[0])"""


@pytest.fixture(scope="module")
def tab():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_context(offline=True).new_page()
        tab.set_default_timeout(120_000)
        tab.problems = []
        tab.on("console", lambda line: line.type == "error" and tab.problems.append(line.text))
        tab.on("pageerror", lambda error: tab.problems.append(error))
        tab.on("request", lambda own: "index.html" in own.url or tab.problems.append(own.url))
        yield tab


@pytest.fixture(autouse=True)
def _nothing_goes_wrong(tab):
    yield
    found, tab.problems = tab.problems, []
    assert not found
    assert tab.evaluate("window.hit") is None


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    write_sweep(root := tmp_path_factory.mktemp("a sweep's folder"))
    return li.compare(root)


def long_name(number):
    return f"an_experiment_with_a_long_name_{number}_with_augmentation_and_a_long_warmup"


@pytest.fixture(scope="module")
def crowd(tmp_path_factory):
    """Fifty runs with long names. The first two hold a large ramp, and the third a volume."""
    root = tmp_path_factory.mktemp("crowd")
    ramp = np.broadcast_to(np.linspace(0, 1, 512, dtype="f4"), (1, 1, 512, 512)).copy()
    # Only a page that has every pixel of the image holds this one.
    ramp[..., 257, 257] = 0
    volume = np.zeros((1, 1, 5, 8, 8), "f4")
    volume[:, :, 3], volume[..., 6] = 1, 0.5
    for number in range(50):
        label = f"/a/long/path/to/the/variant/number_{number // 2}/of/this/experiment.ckpt"
        truth = {"truth": [ramp, ramp, volume][number]} if number < 3 else {}
        write_run(
            root / long_name(number),
            1000 * (1 + number % 2),
            gain=number,
            config={"label": label},
            **truth,
        )
    return li.compare(root)


def show(tab, page, **view):
    """Follow a link to this view of the page."""
    tab.goto(f"{page.as_uri()}#{urlencode(view, doseq=True)}")
    tab.wait_for_function("String(address) === String(new URLSearchParams(location.hash.slice(1)))")


def back(tab):
    before = tab.evaluate("String(address)")
    tab.go_back()
    tab.wait_for_function("(before) => String(address) !== before", arg=before)


def names(tab):
    return tab.locator("#runs tbody th").all_inner_texts()


def downloaded(tab, button):
    with tab.expect_download() as download:
        tab.click(button)
    return Path(download.value.path()).read_bytes()


def cells(text):
    """Those of a CSV file. Python and JavaScript spell the same number in different ways."""

    def value(cell):
        return float(cell) if re.fullmatch(NUMBER, cell) else cell

    return [{key: value(cell) for key, cell in row.items()} for row in table(text)]


def test_the_page_filters_as_the_command_does(tab, sweep):
    show(tab, sweep)
    runs = read_runs([sweep.parent])
    catalogue, wanted = Catalogue.of(runs), []
    for text in FILTERS:
        try:
            kept = zip(runs, catalogue.matching(text), strict=True)
            wanted.append([run.name for run, own in kept if own])
        except InputError as error:
            wanted.append(str(error))
    each = """(texts) => texts.map((text) => {
      try { return matching(text).map((run) => run.name); } catch (error) { return error.message; }
    })"""
    assert tab.evaluate(each, list(FILTERS)) == wanted
    tab.fill("#filter", "psrn>30")
    assert names(tab) == []
    assert '"psrn"' in tab.get_by_role("alert").inner_text()


@pytest.mark.parametrize(
    ("where", "reference"), [("", None), ("", "1"), ("converged", "4"), ("seed!=0", None)]
)
def test_the_page_has_the_numbers_of_the_export(tab, sweep, where, reference):
    paired = {"reference": reference, "differences": 1} if reference else {}
    show(tab, sweep, filter=where, **paired)
    summary = Summary(read_runs([sweep.parent]), reference=reference, where=where)
    assert cells(downloaded(tab, "#save-summary").decode()) == cells(summary.csv())
    numbers = slice(summary.sheet.texts, len(summary.sheet.rows[0]))
    shown = [line.split("\t")[numbers] for line in tab.locator("#summary tr").all_inner_texts()]
    assert shown == [row[numbers] for row in summary.sheet.rows]
    # Both plots draw each of our rows, apart from the reference.
    traces = tab.evaluate("(id) => byId(id).data", "paired" if reference else "sweep")
    axis, drawn = "x" if reference else "y", []
    for trace in traces[:1] if reference else traces:
        drawn += zip(trace[axis], trace[f"error_{axis}"]["array"], strict=True)
    ours = [row for row in summary.rows if not row.baseline and row is not summary.reference]
    assert {summary.estimate(row, "psnr") for row in ours if summary.used(row)} <= set(drawn)
    assert drawn


def test_the_pages_command_and_its_buttons_export_the_same_view(tab, sweep, tmp_path):
    show(tab, sweep, filter="-unconverged seed<2", reference="4", differences=1)
    program, *arguments = shlex.split(tab.inner_text("#command pre"))
    command(tmp_path, *arguments, name=program)
    out = tmp_path / "exported"
    assert downloaded(tab, "#save-runs") == (out / "runs.csv").read_bytes()
    written = (out / "runs-summary.csv").read_text()
    assert cells(downloaded(tab, "#save-summary").decode()) == cells(written)
    assert b"tv" in downloaded(tab, "#save-sweep")
    assert b"Each row minus" in downloaded(tab, "#save-paired")
    assert Image.open(io.BytesIO(downloaded(tab, "#save-images"))).width > 1000


def test_reload_and_back_restore_the_whole_view(tab, sweep):
    def zoom_plot():
        tab.evaluate("Plotly.relayout('sweep', {'xaxis.range[0]': 1, 'xaxis.range[1]': 2})")
        tab.wait_for_function("location.hash.includes('sweep.x')")

    show(tab, sweep)
    steps = [
        lambda: tab.locator("#filter").press_sequentially("-pc"),
        lambda: tab.click("#sort-psnr"),
        lambda: tab.select_option("#metric", "seconds"),
        lambda: tab.select_option("#reference", "3"),
        zoom_plot,
        lambda: tab.check("#differences"),
        lambda: tab.check("#tick-4"),
        lambda: tab.select_option("#image", "2"),
        lambda: tab.click("#zoom-in"),
        lambda: tab.click("#open-3"),
    ]
    views = [tab.evaluate(SEEN)]
    for step in steps:
        step()
        views.append(tab.evaluate(SEEN))
        assert views[-1] != views[-2]
    tab.reload()
    assert tab.evaluate(SEEN) == views.pop()
    while views:
        back(tab)
        assert tab.evaluate(SEEN) == views.pop()


def test_a_hidden_run_is_neither_plotted_nor_the_reference(tab, sweep):
    show(tab, sweep, ticked=["0", "6"], reference="0", baselines=0, filter="latent_dim>8")
    assert tab.input_value("#reference") == "3"
    assert tab.evaluate("byId('paired').data[0].x") == [-5]
    for titles in "#calibration-legend li", "#images h3":
        (title,) = tab.locator(titles).all_inner_texts()
        assert "6: " in title


def test_a_row_opens_its_run(tab, sweep):
    show(tab, sweep)
    tab.locator("#runs tbody tr").nth(3).locator("td").last.click()
    texts = tab.locator("dialog pre").all_inner_texts()
    assert texts[:2] == ["\n".join(WARNINGS), str(sweep.parent / "3")]
    assert "noise:\n  std: 0.1" in texts[2]
    tab.wait_for_function("document.querySelector('dialog img').naturalWidth === 7")
    tab.get_by_role("button", name="Copy warnings").click()
    assert tab.evaluate("String(getSelection())").strip() == texts[0]
    show(tab, sweep, run="7")
    assert tab.locator("dialog pre").first.inner_text() == HOSTILE
    show(tab, sweep, run="0")
    assert tab.locator("dialog p a").get_attribute("href") == "https://wandb.invalid/a/b"


def test_the_keyboard_alone_filters_sorts_ticks_and_opens(tab, sweep):
    def press(*keys):
        for key in keys:
            tab.keyboard.press(key)

    show(tab, sweep, filter="seed=")
    tab.evaluate("document.activeElement.blur()")
    press("/", "End", "1", "Tab", "Tab", "Enter", "Enter")
    assert names(tab) == ["4", "1"]
    press(*["Tab"] * tab.locator("#runs thead button").count(), "Space")
    assert tab.evaluate("address.getAll('ticked')") == ["1"]
    press("Tab", "ArrowDown", "Enter")
    assert tab.inner_text("#details-title").startswith("Run 1")
    press("Escape")
    tab.wait_for_function("document.activeElement.ariaLabel === 'Open 1'")
    assert "run=" not in tab.evaluate("location.hash")


def test_ticked_runs_share_their_colour_scales(tab, sweep):
    show(tab, sweep, ticked=["0", "3", "6"])
    # Their standard deviations are constant, and fall from run to run.
    first, second, third = tab.evaluate(REDS, ["std", 0.5, 0.5])
    assert first > second > third
    assert tab.locator("#images h3").last.inner_text().startswith(HOSTILE)


def test_large_images_zoom_and_pan_together(tab, crowd):
    def centres():
        found = [red for kind in ("truth", "mean") for red in tab.evaluate(REDS, [kind, 0.5, 0.5])]
        assert len(found) == 4
        return np.array(found) / 255

    show(tab, crowd, ticked=[long_name(0), long_name(1)])
    tile = tab.locator("canvas[data-kind=mean]").first
    width = tile.bounding_box()["width"]
    # The point under the pointer stays put, so the centre moves halfway towards it.
    tile.dblclick(position={"x": 0.9 * width, "y": 0.5 * width})
    assert centres() == pytest.approx(0.7, abs=0.02)
    box = tile.bounding_box()
    tab.mouse.move(box["x"] + 0.2 * width, box["y"] + 0.5 * width)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 0.8 * width, box["y"] + 0.5 * width, steps=3)
    tab.mouse.up()
    assert centres() == pytest.approx(0.4, abs=0.02)
    tab.keyboard.press("ArrowLeft")
    assert centres() == pytest.approx(0.3, abs=0.02)
    back(tab)
    back(tab)
    assert centres() == pytest.approx(0.7, abs=0.02)
    show(tab, crowd, ticked=[long_name(0), long_name(1)], zoom=32, x=257.5 / 512, y=257.5 / 512)
    assert centres() == pytest.approx(0, abs=0.02)


def test_a_volumes_planes_can_be_stepped_through(tab, crowd):
    def truth(x=0.1, y=0.1):
        return tab.evaluate(REDS, ["truth", x, y])[0] / 255

    show(tab, crowd, ticked=long_name(2))
    assert truth() == pytest.approx(1, abs=0.01)
    tab.select_option("#axis", "depth")
    assert (tab.input_value("#plane"), truth()) == ("2", 0)
    tab.press("#images", "PageDown")
    assert (tab.input_value("#plane"), truth()) == ("3", pytest.approx(1, abs=0.01))
    tab.press("#plane", "ArrowRight")
    assert (truth(), truth(x=6.5 / 8)) == (0, pytest.approx(0.5, abs=0.01))
    show(tab, crowd, ticked=long_name(2), axis="width", plane=1)
    assert (truth(), truth(y=3.5 / 5)) == (0, pytest.approx(1, abs=0.01))


@pytest.mark.parametrize("width", [1280, 390])
def test_fifty_long_names_leave_the_plots_their_room(tab, crowd, width):
    tab.set_viewport_size({"width": width, "height": 800})
    tab.wait_for_function("byId('time').layout.width === byId('time').clientWidth")
    show(tab, crowd, ticked=[long_name(own) for own in range(3, 15)], reference=long_name(3))
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
    for plot in "sweep", "paired", "calibration", "time":
        area = tab.locator(f"#{plot} .nsewdrag, #{plot} .ewdrag[data-subplot=xy]").first
        box, frame = area.bounding_box(), tab.locator(f"#{plot}").bounding_box()
        assert box["width"] > 0.75 * frame["width"]
        assert box["height"] > 230
    name = tab.locator("#open-0")
    before = name.bounding_box()["x"]
    scroll = "(own) => { own.scrollLeft = 999; return own.scrollLeft; }"
    assert tab.locator(".scroll").first.evaluate(scroll) > 0 or width > 1000
    assert name.bounding_box()["x"] == before
