"""Chromium, and the steps that a person takes in the console."""

import os
from contextlib import contextmanager

from playwright.sync_api import expect

TIMEOUT_MS = int(os.environ.get("BROWSER_TIMEOUT_MS", 60_000))
# It talks to nothing but the pages that it is sent to.
_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)

expect.set_options(timeout=TIMEOUT_MS)


def launch(playwright, program):
    return playwright.chromium.launch(executable_path=program, args=_FLAGS, timeout=2 * TIMEOUT_MS)


class Tab:
    def __init__(self, page):
        self.page, self.main, self.dialog = page, page.get_by_role("main"), page.get_by_role("dialog")
        self.faults = []
        page.on("pageerror", lambda error: self.faults.append(error.stack))
        page.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))

    def sign_in(self, token):
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_role("button", name="Sign out")).to_be_visible()

    def go(self, address):
        """Returns once the new view is drawn, since the old one may have controls of the same names."""
        self.page.evaluate(
            """async (hash) => {
                if (location.hash === hash) return;
                const drawn = new Promise((done) => addEventListener("hashchange", done, { once: true }));
                location.hash = hash;
                await drawn;
            }""",
            f"#/{address}",
        )

    def row(self, name):
        return self.main.get_by_role("row").filter(has=self.page.get_by_text(name, exact=True))

    def domain(self, name):
        return self.main.get_by_role("group", name=name, exact=True)

    def problem(self, label):
        """What the open dialog says beside that field."""
        return self.dialog.locator(".field", has=self.page.get_by_label(label, exact=True)).get_by_role("alert")

    def notice(self, text):
        return self.page.locator("#notices").get_by_text(text)

    def press(self, name, within=None):
        (within or self.main).get_by_role("button", name=name, exact=True).click()

    def open(self, name):
        self.main.get_by_role("link", name=name, exact=True).click()

    def fill(self, within, fields):
        for label, value in fields.items():
            control = within.get_by_label(label, exact=True)
            if control.evaluate("element => element.tagName") == "SELECT":
                control.select_option(value)
            else:
                control.fill(value)

    def submit(self, verb, fields=None):
        """Fills in the open dialog, and leaves it open only if that is refused."""
        self.fill(self.dialog, fields or {})
        self.press(verb, self.dialog)

    def confirm(self, verb, fields=None):
        self.submit(verb, fields)
        expect(self.dialog).to_have_count(0)

    def overflow(self):
        return self.page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth")


@contextmanager
def open_tab(browser, url):
    with browser.new_context(viewport={"width": 1280, "height": 800}, locale="en-GB", timezone_id="UTC") as context:
        context.set_default_timeout(TIMEOUT_MS)
        tab = Tab(context.new_page())
        tab.page.goto(url)
        yield tab
        assert tab.faults == []
