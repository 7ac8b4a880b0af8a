"""The library with only the packages that its manual lists, and what is said of the others."""

import os
import subprocess
import sys
from importlib.metadata import distribution

import pytest

from tests.commands import ROOT
from tests.examples import examples

(INSTALL,) = examples("docs/library.md", "sh")
PACKAGES = INSTALL.splitlines()[0].split()[2:]

WORK = """
import numpy as np
from streampca import Monitor, StreamingKernelPCA, StreamingPCA

rows = np.random.default_rng(0).normal(size=(600, 120))
for pca in StreamingPCA(3, background=True), StreamingPCA(3, method="svd"), StreamingKernelPCA(3):
    pca.fit(iter([rows, rows])).transform_then_learn(rows)
    pca.save("model.npz")
    print(pca.summary())
monitor = Monitor().fit(rows)
print(monitor, monitor.score_then_learn(rows[:5] + 9).alarm.all())
monitor.save("monitor.npz")
"""
LOAD = "import streampca; print(streampca.StreamingPCA.load('model.npz').n_components_)"


def run(folder, packages, *arguments):
    """Runs a Python that sees the standard library, streampca and `packages`, and nothing else."""
    site = folder / "-".join(["site", *packages])
    if not site.exists():
        site.mkdir()
        (site / "streampca").symlink_to(ROOT / "streampca")
        for installed in map(distribution, packages):
            for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                (site / name).symlink_to(installed.locate_file(name))
    environment = os.environ | {"PYTHONPATH": str(site)}
    command = [sys.executable, "-S", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_the_library_works_with_the_listed_packages(tmp_path):
    done = run(tmp_path, PACKAGES, "-c", f"{WORK}\n{LOAD}\nMonitor.load('monitor.npz')")
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[-2:] == ["True", "3"]


def test_only_loading_needs_msgspec(tmp_path):
    done = run(tmp_path, [name for name in PACKAGES if name != "msgspec"], "-c", WORK + LOAD)
    assert done.stdout.split()[-1] == "True"
    assert done.stderr.endswith("needs msgspec, which is not installed: pip install msgspec\n")


@pytest.mark.parametrize(
    ("module", "package"), [("sklearn", "scikit-learn"), ("river", "river"), ("spark", "pyarrow")]
)
def test_an_adapter_names_its_package(tmp_path, module, package):
    code = f"try: import streampca.{module}\nexcept ImportError as error: print(error)"
    assert run(tmp_path, PACKAGES, "-c", code).stdout.endswith(f"pip install {package}\n")


@pytest.mark.parametrize(
    ("more", "arguments"),
    [([], ["--help"]), (["click"], ["fit", "rows.csv"]), (["click"], ["run", "rows.csv", "-"])],
)
def test_a_command_names_a_missing_package_in_one_line(tmp_path, more, arguments):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n3,5\n")
    done = run(tmp_path, PACKAGES + more, "-m", "streampca", *arguments)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert "which is not installed: pip install" in line
