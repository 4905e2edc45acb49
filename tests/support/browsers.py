"""A real Chromium at the review desk."""

import csv
import io
import re
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.servers import PATIENCE_S
from tests.support.tools import require_tool

expect.set_options(timeout=PATIENCE_S * 250)

KEYS = {name: f"{name}-0123456789abcdef" for name in ("anna", "ben", "backend", "admin")}
_ROLES = {"anna": "reviewer", "ben": "reviewer", "backend": "caller", "admin": "administrator"}
_WCAG_AA = ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa", "wcag22aa"]


def keys_file(folder):
    path = folder / "keys"
    path.write_text("".join(f"{name} {key} {_ROLES[name]}\n" for name, key in KEYS.items()))
    return path


# Not for the session: while Playwright runs, no other test can start an event loop.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=require_tool("chromium"))


@pytest.fixture
def desk(browser):
    """Fails the test on a script error, or on anything that the page's policy has to block."""
    with browser.new_context(viewport={"width": 1366, "height": 820}, locale="en-GB") as context:
        faults = []
        context.on("weberror", lambda error: faults.append(error.error.stack))
        context.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        yield Desk(context.new_page())
        assert not faults


class Desk:
    """What a reviewer does. `desk["id"]` is the element of that id."""

    def __init__(self, page):
        self.page = page

    def __getitem__(self, name):
        return self.page.locator(f"#{name}")

    def open(self, url, person=None):
        self.page.goto(url)
        if person:
            self.log_in(person)
        expect(self["desk"]).to_be_visible()
        return self

    def log_in(self, person):
        self["key"].fill(KEYS[person])
        self["key"].press("Enter")
        expect(self["person"]).to_have_text(person)

    def add(self, files):
        """Chooses files, given as their bytes by name."""
        chosen = [{"name": n, "mimeType": "", "buffer": content} for n, content in files.items()]
        self["files"].set_input_files(chosen)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def value(self, name):
        """A concept's button, such as "cell size: big" or "granularity: no"."""
        return self["groups"].get_by_role("button", name=re.compile(f"^{re.escape(name)}(,|$)"))

    @property
    def ids(self):
        return self.page.locator("#cases .id")

    def wait_for(self, case_id=None):
        """Waits until the case is open, with its answer."""
        if case_id is not None:
            expect(self["case-id"]).to_have_value(case_id)
        expect(self["decision"]).to_be_visible()
        expect(self["verdict"]).to_have_attribute("aria-busy", "false")
        expect(self["confirm"]).to_have_attribute("aria-disabled", "false")

    def export(self):
        with self.page.expect_download() as download:
            self["export"].click()
        content = Path(download.value.path()).read_bytes().decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(content, newline="")))

    def check_accessibility(self):
        expect(self["busy"]).to_have_attribute("hidden", "")
        found = Axe().run(self.page, options={"runOnly": _WCAG_AA, "resultTypes": ["violations"]})
        assert found.response["passes"]
        assert not found.violations_count, found.generate_report()
