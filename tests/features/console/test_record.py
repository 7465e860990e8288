"""Recording a dataset from the console, in real Chromium."""

import re
import tarfile
from contextlib import closing

import pytest
from playwright.sync_api import expect

from campaigns.harness.browser import NO_WEBGL
from sim.harness.daemon import running
from tests.features.console.network import Site

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

TASK = "Lift <b>the</b> cup."


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with closing(Site()) as site:
        tables = (
            f'[cameras.head]\nsource = "{site.url}/green"\ntimeout_s = 10\n[learning]\nkeep_free_mib = 16'
        )
        with running(tmp_path_factory.mktemp("record"), {"physics": False}, extra=tables) as daemon:
            yield daemon
            daemon.end()
            assert "Traceback" not in daemon.log()


def test_an_owner_starts_redoes_keeps_deletes_and_downloads(daemon, new_page):
    page = new_page()
    page.add_init_script(NO_WEBGL)
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"{daemon.url}/#pair={daemon.client.request('POST', '/pair', {})['code']}")
    page.get_by_role("link", name="Record").click()
    page.get_by_label("Dataset", exact=True).fill("cups")
    page.get_by_label("Task, in words").fill(TASK)
    page.get_by_label("Pause before the next").fill("0")
    page.get_by_text("Parts and cameras").click()
    page.get_by_label("Base").uncheck()
    progress, dataset = page.locator("#progress"), page.locator("[data-dataset=cups]")

    def end_with(button):
        expect(progress).to_have_text(re.compile("Recording cups: [1-9]"))
        page.get_by_role("button", name=button, exact=True).click()
        expect(progress).not_to_have_text(re.compile("Recording cups: [1-9]"))

    page.get_by_role("button", name="Start").click()
    end_with("Redo")
    end_with("Keep, then the next")
    expect(progress).to_contain_text("Recording cups")
    page.reload()
    end_with("Keep")
    expect(page.locator("#recorded")).to_contain_text("Saved episode 1 of cups")
    expect(dataset).to_contain_text("Episodes: 2")
    second = daemon.client.dataset("cups")["episodes"][1]

    dataset.get_by_text("Episodes", exact=True).click()
    expect(dataset.get_by_text(TASK)).to_have_count(2)
    page.get_by_role("button", name="Delete episode 0").click()
    expect(dataset.get_by_text(TASK)).to_have_count(1)
    assert daemon.client.dataset("cups")["episodes"] == [second | {"episode": 0}]

    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    with tarfile.open(download.value.path()) as archive:
        assert "cups/videos/observation.images.head/chunk-000/file-001.mp4" in archive.getnames()
        info = archive.extractfile("cups/meta/info.json").read()
    assert info == (daemon.state_dir / "datasets/cups/meta/info.json").read_bytes() and b"x.vel" not in info
