"""How long /docs takes to show its operations in Chromium, on a new service: `python -m benchmarks.docs_viewer`."""

import shutil
import tempfile
from pathlib import Path
from time import perf_counter

from playwright.sync_api import sync_playwright

from support.servers import service

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def main() -> None:
    print("| page | seconds | target |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, service(Path(folder)) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        for path in ("/docs", "/docs?operator=conv2d"):
            started = perf_counter()
            page.goto(server.url + path)
            page.locator(".opblock").last.wait_for()
            print(f"| {path} | {perf_counter() - started:.2f} | 2 |")


if __name__ == "__main__":
    main()
