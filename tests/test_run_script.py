"""`scripts/run` on other people's machines. Their tools are stand-ins, so nothing is installed."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts/run"
DEFAULT = "install --quiet torch==2.13.0"
# It runs the script's test of the version, and makes an environment whose pip only takes notes.
PYTHON = """
if [ "$1" = -c ]; then exec "{real}" -S -c "import sys; sys.version_info = {version}; $2"; fi
mkdir -p "$3/bin"
echo "{version}" >"$3/version"
printf '#!/bin/sh\\necho "$*" >>"%s/pip.log"\\n' "$3" >"$3/bin/pip"
chmod +x "$3/bin/pip"
"""
NVIDIA_SMI = """
case "$1" in
  *driver_version*) echo {driver} ;;
  *compute_cap*) printf '%s\\n' {cards} ;;
esac
"""


class Machine:
    def __init__(self, folder):
        self.root, self.tools = folder / "a project", folder / "bin"
        (self.root / "scripts").mkdir(parents=True)
        (self.root / "pyproject.toml").touch()
        shutil.copy(SCRIPT, self.root / "scripts")
        self.tools.mkdir()
        for name in "bash", "dirname", "mkdir", "chmod", "touch", "sed", "sort", "cat", "echo":
            (self.tools / name).symlink_to(shutil.which(name))
        self.has_system("Linux", "x86_64")
        self.has_python("python3", (3, 11))

    def has(self, name, code):
        (self.tools / name).write_text(f"#!/bin/sh\n{code}\n")
        (self.tools / name).chmod(0o755)

    def has_system(self, system, processor):
        self.has("uname", f'[ "$1" = -m ] && echo {processor} || echo {system}')

    def has_python(self, name, version):
        self.has(name, PYTHON.format(real=sys.executable, version=version))

    def run(self, status=0, **variables):
        """What the script says."""
        line, variables = (
            [self.root / "scripts/run", "echo", "ran"],
            {**variables, "PATH": self.tools},
        )
        done = subprocess.run(line, env=variables, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stdout) == (status, "" if status else "ran\n"), done.stderr
        return done.stderr

    @property
    def installs(self):
        """The calls of pip that are for torch."""
        calls = (self.root / ".venv/pip.log").read_text().splitlines()
        return [call for call in calls if "--editable" not in call]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize("nvidia_smi", [None, "echo NVIDIA-SMI has failed.; exit 9"])
def test_without_a_gpu_the_default_build_is_installed(machine, nvidia_smi):
    if nvidia_smi:
        machine.has("nvidia-smi", nvidia_smi)
    assert machine.run() == ""
    assert machine.installs == [DEFAULT]


@pytest.mark.parametrize(
    ("driver", "cards", "build", "words"),
    [
        ("580.65.06", "9.0", None, ""),
        ("590.48", "12.0 7.5", None, ""),
        ("580.65.06", "7.0", "cu126", ""),
        ("580.65.06", "8.6 6.1", "cu126", ""),
        ("535.104.05", "8.0", "cu126", ""),
        ("570.86.10", "12.0", None, "install driver 580"),
        ("470.82.01", "'Field compute_cap is not a valid field to query.'", None, "driver 580"),
        ("580.65.06", "12.0 7.0", None, "TORCH_BUILD=cu126"),
        ("525.60.13", "3.7", None, "use the CPU"),
    ],
)
def test_the_build_suits_the_card_and_its_driver(machine, driver, cards, build, words):
    machine.has("nvidia-smi", NVIDIA_SMI.format(driver=driver, cards=cards))
    said = machine.run()
    assert words in said if words else not said
    (install,) = machine.installs
    if build:
        assert install.startswith(f"{DEFAULT}+{build} --index-url ")
        assert install.endswith(f"/{build}")
    else:
        assert install == DEFAULT


def test_a_named_build_replaces_the_one_that_is_installed(machine):
    machine.run()
    machine.run(TORCH_BUILD="cu126")
    assert machine.installs[-1].startswith(f"{DEFAULT}+cu126 ")


def test_a_mac_is_told_to_install_a_newer_python_which_is_then_found(machine):
    machine.has_system("Darwin", "arm64")
    machine.has_python("python3", (3, 9))
    assert "brew install python@3.13" in machine.run(status=1)
    machine.has_python("python3.12", (3, 12))
    machine.run()
    assert (machine.root / ".venv/version").read_text() == "(3, 12)\n"
    assert machine.installs == [DEFAULT]


def test_a_python_that_is_too_new_is_refused(machine):
    machine.has_python("python3", (3, 14))
    assert "Python 3.11, 3.12 or 3.13" in machine.run(status=1)


def test_an_intel_mac_is_told_that_torch_has_no_build_for_it(machine):
    machine.has_system("Darwin", "x86_64")
    assert "Intel Macs" in machine.run(status=1)
    assert not (machine.root / ".venv").exists()
