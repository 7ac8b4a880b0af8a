"""The live page and the report, in Chromium."""

import json
import subprocess
import urllib.error

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.commands import fetch, streampca
from tests.conftest import tool
from tests.oracle import correlated

HOSTILE = [
    "<img src=x onerror=window.hacked=1>",
    '<a href="//x">a</a>',
    "</script><script>window.hacked=1</script>",
    "<b>%{y}</b> @@data@@",
]
expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def browser():
    flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--enable-unsafe-swiftshader",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=flags)


@pytest.fixture
def page(browser):
    opened = browser.new_page(viewport={"width": 380, "height": 800})
    opened.faults, opened.requests_made = [], []
    opened.on("pageerror", lambda error: opened.faults.append(error))
    opened.on("request", lambda request: opened.requests_made.append(request.url))
    yield opened
    opened.close()


def assert_sound(page, origin):
    assert not page.faults
    assert all(url.startswith((origin, "data:")) for url in page.requests_made)
    assert page.evaluate("window.hacked") is None
    assert page.locator("body img, body a, body b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    labels = page.locator("#loadings .ytick text").all_text_contents()
    assert [label[:19] for label in labels] == [name[:19] for name in HOSTILE]
    assert page.locator("#flat .point").count() > 10
    assert page.locator("#solid canvas").count() > 0


def test_the_live_page_through_its_states(page, spawn):
    process = spawn(
        "run",
        "-",
        "--port",
        0,
        "-k",
        3,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
    )
    rows, status = correlated(1000, 4), page.locator("#status")

    def send(part):
        print(
            "\n".join(json.dumps(dict(zip(HOSTILE, row, strict=True))) for row in part.tolist()),
            file=process.stdin,
            flush=True,
        )

    page.goto(process.url)
    expect(status).to_contain_text("Waiting for the first rows")
    send(rows[:50])
    expect(status).to_contain_text("Warming up")
    send(rows[50:900])
    expect(status).to_contain_text("Normal")
    send(rows[900:940] + [9, 0, 0, 0])
    expect(status).to_contain_text(f"Alarm: look at {HOSTILE[0]}")
    expect(page.locator("#episodes .open")).to_contain_text(HOSTILE[0])
    send(rows[940:])
    expect(status).to_contain_text("Idle")
    expect(page.locator("#tiles")).to_contain_text("1,000 emitted")
    assert_sound(page, process.url)
    process.stop()
    expect(status).to_contain_text("Disconnected")


def test_the_report_works_offline(page, tmp_path):
    frame = pd.DataFrame(correlated(5000, 4), columns=HOSTILE).assign(kind=HOSTILE * 1250)
    frame.to_csv(tmp_path / "<i>in.csv", index=False)
    streampca(
        "fit",
        tmp_path / "<i>in.csv",
        "-k",
        3,
        "--report",
        tmp_path / "report.html",
        "--color",
        "kind",
    )
    page.context.set_offline(True)
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("h1")).to_contain_text("of <i>in.csv")
    expect(page.locator("#variance")).to_contain_text("k = 3")
    expect(page.locator("#anomaly")).to_contain_text("limit")
    expect(page.locator("#flat .legendtext")).to_have_count(4)
    assert page.locator("#flat .scatterlayer .point").count() == 3000
    assert_sound(page, "file:")


def test_the_paced_demo_shows_its_fault(page, spawn):
    process = spawn("demo", "--port", 0, stdout=subprocess.DEVNULL)
    page.goto(process.url)
    expect(page.locator("#note")).to_contain_text("Injected by this demo")
    expect(page.locator("#status")).to_contain_text("Alarm: look at f3")
    process.stop()


def test_the_server_is_read_only_and_local(spawn):
    process = spawn("run", "-", "--port", 0, stdin=subprocess.PIPE)
    assert process.url.startswith("http://127.0.0.1:")
    assert fetch(f"{process.url}/healthz") == "ok\n"
    for path, headers, status in [
        ("/", {"Host": "elsewhere.example"}, 403),
        ("/../server.py", {}, 404),
    ]:
        with pytest.raises(urllib.error.HTTPError, match=str(status)):
            fetch(process.url + path, **headers)
    taken = streampca("run", "-", "--port", process.url.rpartition(":")[2], status=2)
    assert "cannot serve" in taken.stderr
