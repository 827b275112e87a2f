"""A task is one folder and one line."""

import ast
import subprocess
import sys
from pathlib import Path

import qpmihc
from qpmihc.tasks import TASKS

SOURCE = Path(qpmihc.__file__).parent


def test_nothing_compares_a_task_with_a_name():
    def names_a_task(comparison):
        nodes = list(ast.walk(comparison))
        is_of_task = any(
            getattr(node, "attr", getattr(node, "id", None)) == "task" for node in nodes
        )
        return is_of_task and any(
            isinstance(node, ast.Constant) and node.value in TASKS for node in nodes
        )

    found = [
        f"{path.name}:{node.lineno}"
        for path in SOURCE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Compare) and names_a_task(node)
    ]
    assert found == []


def test_the_records_load_nothing_heavy():
    code = "import sys, qpmihc.tasks; print(*{'torch', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
