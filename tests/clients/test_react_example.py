import os
import subprocess
from itertools import product
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import chat
from tests.support.chat import ask, expect_idle, press, shown
from tests.support.demo import REFUND, REFUND_ANSWER
from tests.support.processes import eventually, free_port, is_listening, program

EXAMPLE = Path(__file__).parents[2] / "examples" / "assistant-ui"


@pytest.fixture
def example_url(stage, tmp_path):
    """The built example, behind the same proxy as in `npm run dev`."""
    built = ["--outDir", tmp_path]
    subprocess.run([program("npm"), "run", "build", "--", *built], cwd=EXAMPLE, check=True)
    port = free_port()
    vite = [program("node"), "node_modules/vite/bin/vite.js", "preview", *built]
    vite += ["--host", "127.0.0.1", "--port", str(port), "--strictPort"]
    env = os.environ | {"RELAY_URL": stage.url}
    with subprocess.Popen(vite, cwd=EXAMPLE, env=env, stdin=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: is_listening(port), "Vite")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.mark.timeout(300)
def test_both_tabs(open_tab, stage, example_url, subtests):
    """One test, so one worker: Vite allows a project only one build and one server at a time."""
    journeys = [*product(["assistant-ui", "By hand"], chat.JOURNEYS)]
    for name, journey in [*journeys, ("assistant-ui", tool_cards_regenerate_edit_and_branches)]:
        with subtests.test(f"{name}: {journey.__name__}"), open_tab() as tab:
            tab.goto(example_url)
            tab.get_by_role("tab", name=name).click()
            journey(tab, stage)


def tool_cards_regenerate_edit_and_branches(tab, stage):
    ask(tab, REFUND)
    run = stage.next_run()
    run.play_to("tool-input-available")
    expect(shown(tab, "details")).to_contain_text("I'll look up order A-1023.")
    card = shown(tab, "[data-tool=query_order]")
    expect(card).to_have_attribute("data-state", "running")
    run.finish()
    expect(card).to_contain_text("Headphones")

    press(tab, "Regenerate")
    run = stage.next_run()
    assert run.request["trigger"] == "regenerate-message"
    run.finish()
    expect(shown(tab, ".branches")).to_contain_text("2 / 2")

    press(tab, "Edit")
    tab.get_by_label("Edit your question").fill("Where is order A-1025?")
    press(tab, "Resend")
    run = stage.next_run()
    assert len(run.request["messages"]) == 1
    run.finish()
    expect(shown(tab, ".text")).to_contain_text(["has shipped"])
    expect_idle(tab)
    press(tab, "Previous version")
    expect(shown(tab, ".text")).to_have_text([REFUND_ANSWER])
    tab.reload()  # the latest run belongs to the other branch, and must not be replayed here
    chat.expect_refund_once(tab)
