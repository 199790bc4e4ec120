"""The examples in /docs run as they are filled in."""

import pytest

from opwright_service.openapi.viewer import viewer_document

NEEDS_A_FILE = {"inspect_tensor"}


def execute(page, operation):
    block = page.locator(f".opblock[id$='-{operation}']")
    block.locator(".opblock-summary-control").click()
    with page.expect_response(lambda response: "/v1/" in response.url or response.url.endswith("z")) as caught:
        block.get_by_role("button", name="Execute").click()
    assert caught.value.status == 200, (operation, caught.value.text())
    block.locator(".opblock-summary-control").click()


@pytest.mark.parametrize("operator", ["", "conv2d"])
def test_every_example_runs(page, operator):
    names = [it["operationId"] for item in viewer_document(operator)["paths"].values() for it in item.values()]
    page.goto("/docs")
    if operator:
        page.get_by_text("Each operator's own operations").click()
        page.goto(page.get_by_role("link", name=operator, exact=True).get_attribute("href"))
    for name in sorted(set(names) - NEEDS_A_FILE, key=lambda name: (name == "delete_model", name != "put_model", name)):
        execute(page, name)
