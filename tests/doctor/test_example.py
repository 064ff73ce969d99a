"""The example in examples/buffering_test, run as its reader would run it."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/buffering_test"


def run_pytest(folder):
    command = [sys.executable, "-m", "pytest", "-q"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_example_passes_and_catches_buffering(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    passing = run_pytest(tmp_path)
    assert passing.returncode == 0, passing.stdout

    config, test = tmp_path / "site.conf", tmp_path / "test_buffering.py"
    config.write_text(config.read_text().replace("proxy_buffering off", "proxy_buffering on"))
    test.write_text(test.read_text().replace("json=", "max_time=1, json="))
    failing = run_pytest(tmp_path)
    assert failing.returncode == 1
    assert "a hop holds the frame" in failing.stdout
    assert "base_events.py" not in failing.stdout


def test_the_docs_show_the_example_as_it_is():
    assert (EXAMPLE / "test_buffering.py").read_text() in (ROOT / "docs/buffering.md").read_text()
