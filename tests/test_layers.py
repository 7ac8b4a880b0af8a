"""Imports point one way."""

import ast
import subprocess
import sys

from tests.commands import ROOT

LAYERS = ["core", "monitor", "pipeline", "files", "kafka", "observe", "cli"]


def test_each_folder_imports_only_from_those_above_it():
    for depth, layer in enumerate(LAYERS):
        for path in (ROOT / "streampca" / layer).glob("*.py"):
            nodes = list(ast.walk(ast.parse(path.read_text())))
            names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
            names += [
                alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names
            ]
            used = {
                name.partition(".")[2].partition(".")[0]
                for name in names
                if name.split(".")[0] == "streampca"
            }
            assert used <= set(LAYERS[: depth + 1]), path


def test_the_library_loads_only_numpy_for_a_small_job():
    code = (
        "import sys; before = set(sys.modules); import streampca;"
        "streampca.Monitor().fit([[1, 2], [2, 1], [3, 5], [0, 0]]).score([[1, 1]]);"
        "print(*sorted({m.split('.')[0] for m in set(sys.modules) - before} - "
        "sys.stdlib_module_names))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "numpy",
        "streampca",
    ]
