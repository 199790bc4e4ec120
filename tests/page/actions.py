"""What a user does on the page."""

import json
import subprocess
from urllib.parse import urlencode

import numpy as np

from support.prerequisites import oracle, program

expect = oracle("playwright.sync_api").expect
RAMP = np.arange(8 * 8 * 3, dtype=np.float32).reshape(1, 8, 8, 3) / 4
NHWC = {"input": {"shape": [1, 8, 8, 3], "dtype": "float32", "layout": "NHWC"}}
AVERAGE = {"backend": "reference", "params": {"kind": "avg", "window": 3, "padding": 1}, "inputs": NHWC}
MARKUP = "<img src=x onerror=alert(1)>'; $(touch pwned)"


def visit(page, screen, operator, call):
    page.goto(f"/#/{screen}/{operator}?{urlencode({'call': json.dumps(call)})}")


def give(page, label, name, content, kind="application/octet-stream"):
    page.get_by_label(label, exact=True).set_input_files({"name": name, "mimeType": kind, "buffer": content})


def drop(page, label, path, content):
    """Through the browser's own drag and drop, at the place where the zone is drawn."""
    zone = page.get_by_label(label, exact=True).locator("..")
    zone.scroll_into_view_if_needed()
    path.write_bytes(content)
    box, browser = zone.bounding_box(), page.context.new_cdp_session(page)
    place = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    for step in ("dragEnter", "dragOver", "drop"):
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        browser.send("Input.dispatchDragEvent", {"type": step, "data": data, **place})
    expect(zone).to_contain_text(path.name)


def give_input(page, name, content):
    give(page, "File for input", name, content)
    expect(page.locator(".drop.filled").first).to_contain_text(name)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def figure(page, name):
    return page.get_by_role("figure", name=name, exact=True)


def walk(viewer, *keys):
    viewer.get_by_role("application").focus()
    for key in keys:
        viewer.page.keyboard.press(f"Arrow{key}")


def marked(viewer):
    return viewer.locator("rect").evaluate_all("all => all.map(it => [it.y.baseVal.value, it.x.baseVal.value])")


def copied(page, kind, place=0):
    page.get_by_role("button", name=f"Copy as {kind}").nth(place).click()
    return page.get_by_label("Command").locator("visible=true").last.inner_text()


def run_shell(command, folder):
    program("curl")
    return subprocess.run(["bash", "-e"], input=command, cwd=folder, check=True, capture_output=True, text=True).stdout
