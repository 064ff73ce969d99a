"""The example in examples/buffering_test."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/buffering_test"


def test_the_example_passes(start_nginx, lockstep_upstream):
    example = runpy.run_path(str(EXAMPLE / "test_buffering.py"))
    example["test_nginx_passes_each_frame_on"](start_nginx, lockstep_upstream)
    assert len(lockstep_upstream.requests) == 2


def test_the_example_catches_buffering(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    config, test = tmp_path / "site.conf", tmp_path / "test_buffering.py"
    config.write_text(config.read_text().replace("proxy_buffering off", "proxy_buffering on"))
    test.write_text(test.read_text().replace("json=", "max_time=1, json="))
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "relay"]
    failing = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert failing.returncode == 1
    assert "a hop holds the frame" in failing.stdout
    assert "base_events.py" not in failing.stdout


def test_the_docs_show_the_example_as_it_is():
    assert (EXAMPLE / "test_buffering.py").read_text() in (ROOT / "docs/buffering.md").read_text()
