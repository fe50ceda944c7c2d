"""The kiosk example in Chromium, with a file for its microphone. tools/check_door.sh runs it."""

import shutil
import subprocess
import sys
from pathlib import Path

import soundfile
from doors import spoken
from helpers import RATE, STRANGER
from playwright.sync_api import expect, sync_playwright

SERVER = Path(__file__).parents[1] / "docs/example/kiosk/server.py"


def test_a_visitor_is_heard_through_the_browser(door, store, tmp_path):
    def answer(claimed):
        page.get_by_role("textbox").fill(claimed)
        page.get_by_role("button").click()
        expect(page.get_by_role("button")).to_be_enabled(timeout=40_000)
        return page.get_by_role("status").inner_text()

    name = "<b>Zoë</b> & #1?"
    door.enroll(name, STRANGER[:3])
    soundfile.write(tmp_path / "mic.wav", spoken(STRANGER[3])[RATE // 2 :], RATE, "PCM_16")
    fakes = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    fakes += [f"--use-file-for-fake-audio-capture={tmp_path / 'mic.wav'}%noloop"]
    command = sys.executable, SERVER, store, "0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as driver:
        try:
            page = driver.chromium.launch(executable_path=shutil.which("chromium"), args=fakes).new_page()
            page.goto(address := server.stdout.readline().strip())
            assert answer(name) == f"Welcome, {name}."
            assert answer("cori").startswith("Please try again")
            page.goto(address.replace("localhost", "127.0.0.1"))
            assert "nobody named" in answer("ana")
            assert page.request.post(f"{address}start?rate=16000").status == 400  # from no page of its own
        finally:
            server.terminate()
