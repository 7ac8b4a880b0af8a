"""Chromium through Playwright, and Firefox through its own protocol, Marionette."""

import json
import socket
from contextlib import contextmanager

from playwright.sync_api import expect

from tests.commands import until

HOSTILE = [
    "<img src=x onerror=window.hacked=1>",
    '<a href="//x">a</a>',
    "</script><script>window.hacked=1</script>",
    "<b>%{y}</b> @@data@@",
]
PHONE = {"viewport": {"width": 380, "height": 800}, "has_touch": True, "is_mobile": True}
# With no names to resolve, Firefox reaches nothing but this machine.
PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}

expect.set_options(timeout=60_000)


def assert_sound(page, origin):
    """Nothing failed, nothing else was loaded, users' text stayed text, and the page fits."""
    assert not page.faults
    assert all(url.startswith((origin, "data:")) for url in page.requests_made)
    assert page.evaluate("window.hacked") is None
    assert page.locator("body img, body a, body b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def swipe_scrolls(page, selector):
    """Drags a finger upwards from the middle of a chart, and waits for the page to follow."""
    page.locator(selector).evaluate("chart => chart.scrollIntoView({block: 'center'})")
    before = page.evaluate("scrollY")
    box = page.locator(selector).bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    session = page.context.new_cdp_session(page)
    for step in range(7):
        point = {"x": x, "y": y - 20 * step}
        kind = "touchMove" if step else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    until(lambda: page.evaluate("scrollY") > before + 40)
    session.send("Input.dispatchTouchEvent", {"type": "touchCancel", "touchPoints": []})


@contextmanager
def firefox(program, profile, spawn):
    """Gives a function that sends one command to a new browser, and returns its value."""
    profile.mkdir()
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});" for k, v in PREFERENCES.items())
    (profile / "user.js").write_text("\n".join(lines))
    flags = ["--headless", "--marionette", "--no-remote", "--profile", profile]
    process = spawn(*flags, command=["env", f"HOME={profile}", program])
    announced = profile / "MarionetteActivePort"
    port = until(lambda: announced.exists() and announced.read_text().strip(), 200)
    with (
        socket.create_connection(("127.0.0.1", int(port)), 200) as link,
        link.makefile("rb") as file,
    ):

        def receive():
            return json.loads(file.read(int(b"".join(iter(lambda: file.read(1) or b":", b":")))))

        def send(command, **arguments):
            message = json.dumps([0, 1, command, arguments]).encode()
            link.sendall(b"%d:%s" % (len(message), message))
            _, _, error, result = receive()
            assert not error, error
            return result.get("value")

        receive()  # the greeting
        send("WebDriver:NewSession")
        yield send
    process.terminate()
    process.wait()
