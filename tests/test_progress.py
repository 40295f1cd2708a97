"""The status line: what it says, and how often."""

import io
import re
import sys
import time
from itertools import pairwise

import pytest

import latentinv as li
from latentinv.system import progress
from latentinv.system.progress import display, progress_bar, report, stage, tick

pytestmark = pytest.mark.filterwarnings("ignore::latentinv.TrustWarning")


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        """The lines that a person would see, where a carriage return writes over a line."""
        lines = []
        for line in self.getvalue().split("\n"):
            seen = ""
            for part in line.split("\r"):
                seen = part + seen[len(part) :]
            lines.append(seen.rstrip())
        return lines


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(progress, "REDRAW_SECONDS", 0.002)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.002)


@pytest.fixture
def statuses(monkeypatch):
    """Every status that the line could have shown, whenever its thread had looked."""
    found, set_field = [], progress.Stage.__setattr__

    def noted(self, name, value):
        set_field(self, name, value)
        if (screen := progress._current.get()) and name in ("ticks", "_counted_at"):
            found.append(screen.status())

    monkeypatch.setattr(progress.Stage, "__setattr__", noted)
    return found


def wait_for(text, read):
    deadline, seen = time.monotonic() + 20, ""
    while text not in (seen := seen + read()):
        assert time.monotonic() < deadline, seen
        time.sleep(0.002)


def test_nothing_is_shown_unasked(hurried, capsys):
    with progress_bar("Counting", 2, False, "item") as bar, stage("Inner"):
        report("a detail")
        tick("step")
        bar.update(2)
        time.sleep(0.02)
    assert capsys.readouterr().err == ""


def test_work_that_reports_nothing_is_not_silent(hurried, capsys):
    with progress_bar("Inverting", 7, True, "image"), stage("Factorising"):
        wait_for("Inverting 0/7 images, ", lambda: capsys.readouterr().err)
        tick("step"), tick("step")
        wait_for(": factorising, step 2\n", lambda: capsys.readouterr().err)


def test_a_log_gets_a_line_every_few_seconds_and_later_seldom(monkeypatch, capsys):
    clock, times = [time.monotonic()], []
    screen = progress._Display()
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(screen, "_write", lambda _: times.append(clock[0]))
    for _ in range(int(24 * 3600 / progress.REDRAW_SECONDS)):
        clock[0] += progress.REDRAW_SECONDS
        screen._draw()
    early = [own for own in times if own < times[0] + 1700]
    assert max(later - earlier for earlier, later in pairwise(early)) < 10
    assert len(early) > 170
    assert len(times) < 600


def test_a_terminal_keeps_only_other_output_and_closing_lines(hurried, monkeypatch):
    monkeypatch.setattr(progress, "LOG_SECONDS", 100)
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with display():
        with progress_bar("Counting", 2, False, "item") as bar:
            bar.update()
            wait_for("Counting [#####-----] 1/2 items", terminal.getvalue)
            print("A note", file=sys.stderr)
            bar.update()
        with pytest.raises(ValueError, match="mistake"), stage("Checking"):
            wait_for("Checking", terminal.getvalue)
            raise ValueError("mistake")
    note, closing, rest = terminal.screen()
    assert (note, rest) == ("A note", "")
    assert re.fullmatch(r"Counting: 2/2 items in \d\d:\d\d", closing)
    assert sys.stderr is terminal


def test_bars_of_one_name_count_together(capsys):
    with progress_bar("Inverting", 5, True, "image"):
        for count in 2, 3:
            with progress_bar("Inverting", count, True, "image") as bar:
                bar.update(count)
    assert capsys.readouterr().err.startswith("Inverting: 5/5 images")


def test_the_first_image_shows_its_progress(trained, phantoms, statuses):
    operator, noise = li.operators.Identity(trained.shape), li.GaussianNoise(0.1)
    y = li.simulate(phantoms.images("test")[:1], operator, noise)
    li.invert(y, operator, noise, trained, li.samplers.Langevin(max_draws=4), progress=True)
    details = {own.partition(": ")[2] for own in statuses if own.startswith("Inverting 0/1")}
    assert {"sampling, warm-up", "sampling, draw 1", "sampling, draw 4"} <= details


def test_no_bar_of_training_is_called_inverting(statuses):
    images = li.data.Phantoms(size=8, count=100).images("train")
    li.train(images, 2, model="linear", max_epochs=1, residual_steps=64)
    headlines = {re.match("[A-Za-z ]+[a-z]", own)[0] for own in statuses} - {"Working"}
    assert headlines == {"Training the prior", "Fitting the residual", "Calibrating the error bars"}
