"""Writing the comparison's files without replacing any that a user has made or edited.

A hidden manifest beside the files lists their hashes. A folder may lack it, because it was copied
without hidden files or written by an earlier release, and there the files' layout has to tell.
"""

import hashlib
import os
import re
from pathlib import Path

from latentinv.errors import InputError
from latentinv.results.nested import read_json, write_json
from latentinv.system.atomic import atomic_path

MANIFEST = ".latentinv-compare.json"
CAPTION = "(Means|Paired differences|Only runs) "


def _markdown(heading: str) -> str:
    return rf"\| {heading} \|\n\|( ---:? \|)+\n(\| [^\n]* \|\n)*(\n{CAPTION}[^\n]*\.\n)?"


def _latex(heading: str) -> str:
    begin = r"\\begin\{tabular\}\{l+r*\}\n\\toprule\n"
    end = r"\\bottomrule\n(\\multicolumn[^\n]* \\\\\n)*\\end\{tabular\}\n"
    return rf"{begin}{heading} \\\\\n\\midrule\n([^\n]* \\\\\n)*{end}"


# Nobody else's files look like these.
UNMISTAKABLE = {
    "index.html": r".{0,1000}<title>latentinv runs</title>.*",
    "runs.csv": r"run,status,flags,([^\n]*,)?note\r?\n.*",
    "runs-observations.csv": r"run,([^\n]*,)?method,observation,psnr,ssim,[^\n]*,flags\r?\n.*",
    "runs-summary.csv": r"method,([^\n]*,)?runs,images,unconverged,misfitting\b.*",
}
# A user's table or figure could, so these count only beside one of the above.
PLAUSIBLE = {
    "runs.md": _markdown(r"Run \| Status( \| [^\n]*)?"),
    "runs.tex": _latex(r"Run & Status( & [^\n]*)?"),
    "runs-summary.md": _markdown(r"Method [^\n]*\| Converged( \| Misfits)?"),
    "runs-summary.tex": _latex(r"Method [^\n]*& Converged( & Misfits)?"),
    "runs-summary.pdf": r"%PDF.*/CIDFontType2.*/Creator \(Matplotlib.*",
}


def write_own_files(folder: Path, files: dict[str, bytes]) -> None:
    """Write all of `files` by name, or none if that would replace a file of the user's."""
    listed = _manifest(folder)
    present = [name for name in files if os.path.lexists(folder / name)]
    if foreign := [name for name in present if not _is_own(folder / name, listed)]:
        raise InputError(
            f"{folder} has {', '.join(foreign)}, which this command did not write or which you "
            "have changed since; rename what you want to keep, or choose another folder with --out"
        )
    # The old hashes stay listed until all is written, in case the command is interrupted.
    old = [_hash((folder / name).read_bytes()) for name in present]
    new = [_hash(content) for content in files.values()]
    write_json({"sha256": old + new}, folder / MANIFEST)
    for name, content in files.items():
        with atomic_path(folder / name) as partial:
            partial.write_bytes(content)
    write_json({"sha256": new}, folder / MANIFEST)


def _hash(content: bytes) -> str:
    """Line endings do not count, since git may convert them."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _manifest(folder: Path) -> list[str] | None:
    try:
        return list(read_json(folder / MANIFEST)["sha256"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _is_own(path: Path, listed: list[str] | None) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    if listed is not None:
        return _hash(path.read_bytes()) in listed
    return _has_own_layout(path) and any(_has_own_layout(path.with_name(n)) for n in UNMISTAKABLE)


def _has_own_layout(path: Path) -> bool:
    layout = (UNMISTAKABLE | PLAUSIBLE)[path.name]
    return path.is_file() and bool(re.fullmatch(layout.encode(), path.read_bytes(), re.DOTALL))
