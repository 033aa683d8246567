"""Drives the dashboard in Chromium while its cluster changes, and never reloads the page.

usage: dashboard.py URL NAMESPACE KUBECTL
"""

import json
import shutil
import subprocess
import sys

from playwright.sync_api import Page, expect, sync_playwright

MARKUP = '<img src=x onerror="document.title=1"></script><b>bold</b>'


def kubectl(*args: str) -> None:
    subprocess.run([sys.argv[3], "-n", sys.argv[2], *args], check=True, timeout=60)


def patch(*target: str, **fields: object) -> None:
    kubectl("patch", *target, "--type=merge", "-p", json.dumps(fields))


def colours(page: Page, selector: str) -> set[str]:
    found = page.eval_on_selector_all(selector, "all => all.map(it => it.style.backgroundColor)")
    return set(found)


def shows_usage_and_what_to_do(page: Page) -> None:
    expect(page.get_by_role("heading", name="store", exact=True)).to_be_visible()
    node = page.get_by_role("region", name="Nodes").get_by_role("row").filter(has_text="store-0")
    expect(node).to_contain_text("2,000")
    expect(node).to_contain_text("in sync")
    expect(page.get_by_role("region", name="What to do next")).to_contain_text("advise store")
    page.get_by_role("button", name="keys").click()
    expect(page.get_by_role("region", name="Top shards by keys")).to_contain_text("high")
    assert len(colours(page, ".strip.heat > div")) > 1


def follows_a_migration(page: Page) -> None:
    assert len(colours(page, ".strip.owner > div")) == 1
    shards = [
        {"id": "low", "start": 0, "end": 2**31 - 1, "owners": ["store-0"]},
        {"id": "high", "start": 2**31, "end": 2**32 - 1, "owners": ["store-1"]},
    ]
    patch("shardmap", "store", spec={"shards": shards, "migration": {"maxBytesPerSecond": 500}})
    migration = page.get_by_role("region", name="Migration")
    expect(migration.locator("[aria-current]")).to_have_text("Data copied")
    expect(migration.get_by_role("row").last).to_have_text("2147483648..4294967295store-0store-1")
    expect(migration.get_by_role("progressbar")).to_be_visible()
    expect(page.locator(".tiles > .moving")).to_have_text(["high", "high"])

    patch("shardmap", "store", spec={"migration": {"maxBytesPerSecond": None}})
    expect(page.locator("header .badge")).to_have_text("Ready")
    expect(migration).to_have_count(0)
    assert len(colours(page, ".strip.owner > div")) == 2


def keeps_text_as_text(page: Page) -> None:
    patch("shardmember", "store.store-2", "--subresource=status", status={"message": MARKUP})
    expect(page.get_by_role("region", name="Nodes")).to_contain_text(MARKUP)
    expect(page.locator("img, b")).to_have_count(0)


def stays_readable_at_5000_shards(page: Page) -> None:
    page.get_by_role("link", name="wide").click()
    tiles = page.locator(".tiles > div")
    expect(tiles).to_have_count(5000)
    # Until then the steps of its first migration stand above the tiles.
    expect(page.locator("header .badge")).to_have_text("Ready")
    last = tiles.last.bounding_box()
    assert last and min(last["width"], last["height"]) >= 6 and last["y"] < 900, last
    assert len(colours(page, ".tiles > div")) == 20
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    kubectl("delete", "shardmap", "wide")
    expect(page.get_by_role("main")).to_contain_text("There is no ShardMap")


def main(url: str) -> None:
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        requests: list[str] = []
        errors: list[str] = []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda message: errors.append(message.text))
        page.goto(url)

        shows_usage_and_what_to_do(page)
        follows_a_migration(page)
        keeps_text_as_text(page)
        stays_readable_at_5000_shards(page)
        assert not errors, errors
        assert all(request.startswith(url) for request in requests), requests

        page.context.set_offline(True)
        expect(page.get_by_role("alert")).to_contain_text("does not answer")


if __name__ == "__main__":
    main(sys.argv[1])
