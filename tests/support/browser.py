import shutil
from contextlib import contextmanager


@contextmanager
def chromium_page(width=1280, **options):
    """A page in the system's Chromium that can reach this machine only."""
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        try:
            page = browser.new_page(viewport={"width": width, "height": 900}, **options)
            page.set_default_timeout(90_000)
            yield page
        finally:
            browser.close()
