"""The live page in Chromium, and both pages in Firefox. `test_status` has every state."""

import json
import re
import subprocess
import urllib.error

import pytest
from playwright.sync_api import expect

from streampca import Monitor
from streampca.observe import report
from streampca.observe.server import serve
from tests.commands import fetch, streampca, until
from tests.conftest import tool
from tests.observe.browsers import HOSTILE, PHONE, assert_sound, firefox, swipe_scrolls
from tests.observe.watching import Watched, shifted
from tests.oracle import correlated
from tests.pipeline.driving import interleaved, readings

ROWS = readings(3000)


@pytest.fixture
def watched(request):
    stream = Watched(**getattr(request, "param", {}))
    with serve(stream.stats, "127.0.0.1", 0) as stream.url:
        stream.keep_time()
        yield stream


def test_a_pipe_through_its_states_on_a_phone(visit, spawn):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    process = spawn("run", "-", "--port", 0, "-k", 3, **pipes)
    rows = correlated(1000, 4)

    def send(part):
        lines = (json.dumps(dict(zip(HOSTILE, row, strict=True))) for row in part.tolist())
        print("\n".join(lines), file=process.stdin, flush=True)

    page = visit(process.url, **PHONE)
    status = page.locator("#status")
    expect(status).to_contain_text("Waiting for the first rows")
    send(rows[:50])
    expect(status).to_contain_text("Warming up")
    send(rows[50:900])
    expect(status).to_contain_text("Normal")
    send(rows[900:940] + [9, 0, 0, 0])
    expect(status).to_contain_text(f"Alarm: look at {HOSTILE[0]}")
    page.locator("#episodes .open button").tap()
    expect(page.locator("#traces h3").first).to_contain_text(f"{HOSTILE[0]} read")
    send(rows[940:])
    expect(page.locator("#tiles")).to_contain_text("1,000 emitted")
    for name in HOSTILE:
        expect(page.locator("#loadings")).to_contain_text(name)
    assert page.locator("#flat .point").count() > 10
    process.stop()
    expect(status).to_contain_text("Disconnected")
    expect(page).to_have_title(re.compile("Disconnected"))
    for chart in ("#anomaly", "#trace0", "#solid"):
        swipe_scrolls(page, chart)
    assert_sound(page, process.url)


def test_an_alarm_then_silence_then_acceptance_and_selected_text_stays(visit, watched):
    watched.send(ROWS[:1000])
    watched.send(shifted(ROWS[1000:1020], c=25))
    page = visit(watched.url, color_scheme="dark")
    status = page.locator("#status")
    expect(page).to_have_title(re.compile("Alarm: look at c"))
    expect(status).to_have_attribute("data-tone", "bad")
    page.locator("#episodes tbody tr").select_text()
    selected = page.evaluate("getSelection().toString()")
    assert "going on" in selected
    watched.now += 75
    expect(status).to_contain_text("No row for 75 s")
    assert page.evaluate("getSelection().toString()") == selected
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#episodes")).to_contain_text("open; no row for 75 s")
    watched.send(shifted(ROWS[1020:], c=25))
    expect(status).to_contain_text("accepted as normal at 2023-11-1")
    expect(status).to_have_attribute("data-tone", "warning")
    watched.now += 5 * 3600
    page.get_by_role("button", name="2023-11-15 14:54:00 UTC").click()
    expect(page.locator("#traces h3").first).to_contain_text("c read")
    drawn = page.evaluate("element('trace0').data[0].y")
    assert drawn[59:61] == [ROWS[999]["c"], ROWS[1000]["c"] + 25]
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 21, 27)")
    assert_sound(page, watched.url)


@pytest.mark.parametrize("watched", [{"key": ("host",)}], indirect=True)
def test_a_fleet_can_be_searched_and_a_key_charted(visit, watched):
    names = [f"eu-west/plant-with-a-long-name/pump-{n}" for n in range(60)]
    watched.send(interleaved(*(readings(10, seed=n, host=name) for n, name in enumerate(names))))
    page = visit(watched.url)
    expect(page.locator("#status")).to_contain_text("Warming up. 0 of 60 keys ready")
    expect(page.locator("#keys-note")).to_contain_text("the first 50 of 60")
    page.fill("#search", "pump-57")
    expect(page.locator("#keys button")).to_have_text([names[57]])
    page.locator("#keys button").click()
    expect(page.locator("#key-title")).to_have_text(names[57])
    expect(page.locator("#key-note")).to_contain_text("Its latest 10 rows")
    expect(page.locator("#loadings tbody tr")).to_have_count(3)
    assert_sound(page, watched.url)


def test_both_pages_in_firefox(watched, spawn, tmp_path):
    watched.send(ROWS[:1000])
    watched.send(shifted(ROWS[1000:1020], c=25))
    X = correlated(200, 4)
    report(Monitor().fit(X), X).save(tmp_path / "report.html")
    pages = {
        watched.url: ("#status", "Alarm: look at c"),
        (tmp_path / "report.html").as_uri(): ("#unusual", "Times the limit"),
    }
    with firefox(tool("firefox-esr"), tmp_path / "profile", spawn) as send:

        def texts(selector):
            script = "return [...document.querySelectorAll(arguments[0])].map(n => n.textContent)"
            return send("WebDriver:ExecuteScript", script=script, args=[selector])

        for url, (selector, text) in pages.items():
            send("WebDriver:Navigate", url=url)
            until(lambda: len(texts("#flat .point")) >= 200)
            assert text in texts(selector)[0]
            assert "limit" in texts("#anomaly")[0]
        assert texts("#solid canvas")


def test_the_paced_demo_shows_its_fault(visit, spawn):
    process = spawn("demo", "--port", 0, stdout=subprocess.DEVNULL)
    page = visit(process.url)
    expect(page.locator("#note")).to_contain_text("Injected by this demo")
    expect(page.locator("#episodes")).to_contain_text("f3 read")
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
