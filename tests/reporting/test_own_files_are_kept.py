"""`latentinv-compare` rewrites its own files, and nobody else's."""

import io
import shutil
import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from latentinv.app.compare import main
from latentinv.errors import InputError

RELEASED = Path(__file__).parents[1] / "released"
MANIFEST = ".latentinv-compare.json"


def own_figure():
    (figure := Figure()).subplots().plot([1, 2])
    figure.savefig(file := io.BytesIO(), format="pdf")
    return file.getvalue()


USERS = {
    "index.html": b"<title>My runs</title>",
    "runs.csv": b"run,status,psnr\n1,good,30\n",
    "runs.md": b"| Run | Status |\n| --- | --- |\n| 1 | good |\n\nMy notes.\n",
    "runs.tex": b"\\section{Runs}\n",
    "runs-observations.csv": b"",
    "runs-summary.csv": b"method,psnr\nmine,30\n",
    "runs-summary.md": b"# Summary\n",
    "runs-summary.tex": b"\\begin{tabular}{lr}\nMethod & PSNR \\\\\n\\end{tabular}\n",
    "runs-summary.pdf": own_figure(),
}


def compare(out, *runs):
    folders = [str(RELEASED / f"run-format-{number}") for number in runs]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["latentinv-compare", *folders, "--out", str(out)])
        main()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    compare(out := tmp_path_factory.mktemp("compared"), 1)
    assert set(contents(out)) - {MANIFEST} == set(USERS)
    return out


@pytest.fixture(params=["with a manifest", "without one"])
def earlier(request, written, tmp_path):
    """A folder that the command has written to. Version 0.4.1 left no manifest."""
    shutil.copytree(written, tmp_path, dirs_exist_ok=True)
    if request.param == "without one":
        (tmp_path / MANIFEST).unlink(missing_ok=True)
    return tmp_path


def assert_refused(folder, names):
    before = contents(folder)
    with pytest.raises(InputError, match="--out") as refusal:
        compare(folder, 2)
    assert all(name in str(refusal.value) for name in names)
    assert contents(folder) == before


def test_a_users_files_are_all_named_and_left_alone(tmp_path):
    for name, content in USERS.items():
        (tmp_path / name).write_bytes(content)
    assert_refused(tmp_path, USERS)


def test_a_users_files_among_the_commands_own_are_left_alone(earlier):
    for name in (names := set(USERS) - {"index.html"}):
        (earlier / name).write_bytes(USERS[name])
    assert_refused(earlier, names)


def test_a_users_table_of_the_same_layout_is_left_alone(tmp_path):
    (tmp_path / "runs.md").write_text("| Run | Status |\n| --- | --- |\n| 1 | finished |\n")
    assert_refused(tmp_path, ["runs.md"])


def test_a_table_that_the_user_has_edited_is_left_alone(written, tmp_path):
    table = shutil.copytree(written, tmp_path / "out") / "runs.tex"
    table.write_text(table.read_text().replace("run-format-1", "Ours"))
    assert_refused(table.parent, ["runs.tex"])


def test_the_commands_own_files_are_rewritten(earlier):
    (earlier / "index.html").unlink()
    compare(earlier, 1, 2)
    assert all(b"run-format-2" in contents(earlier)[name] for name in ("runs.csv", "runs.tex"))
