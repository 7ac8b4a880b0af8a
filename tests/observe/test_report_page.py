"""The report, in Chromium."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn import datasets

from streampca import Monitor, StreamingKernelPCA, StreamingPCA
from streampca.observe import report
from tests.commands import streampca
from tests.observe.browsers import HOSTILE, PHONE, assert_sound, swipe_scrolls
from tests.oracle import correlated
from tests.pipeline.driving import interleaved, readings

# The number of pixels of the 3-D view that have the colour of the first class.
BLUE_PIXELS = """canvas => {
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((_, i) => i % 4 == 0 && data[i + 2] > data[i] + 100).length;
}"""
A4_PIXELS = (210 - 24) / 25.4 * 96


@pytest.fixture
def show(visit, tmp_path):
    def open_report(made, **options):
        made.save(tmp_path / "report.html")
        return visit((tmp_path / "report.html").as_uri(), **options)

    return open_report


def middle(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_it_works_offline_on_a_phone_and_text_stays_text(visit, tmp_path):
    frame = pd.DataFrame(correlated(5000, 4), columns=HOSTILE).assign(kind=HOSTILE * 1250)
    frame["name"] = [f"{HOSTILE[0]} {row}" for row in range(5000)]
    frame.to_csv(tmp_path / "<i>in.csv", index=False)
    flags = "-k", 3, "--report", tmp_path / "report.html", "--color", "kind"
    streampca("fit", tmp_path / "<i>in.csv", *flags)
    page = visit((tmp_path / "report.html").as_uri(), offline=True, **PHONE)
    expect(page.locator("h1")).to_contain_text("of <i>in.csv")
    expect(page.locator("#variance")).to_contain_text("k = 3")
    expect(page.locator("#scores-note")).to_contain_text("A sample of 3,000 of the 5,000 rows")
    for name in HOSTILE:
        expect(page.locator("#flat-legend")).to_contain_text(f"{name} (1,250)")
        expect(page.locator("#loadings")).to_contain_text(name)
    assert page.locator("#flat .scatterlayer .point").count() == 3000
    alarms = int(page.locator("#tiles dd").last.text_content())
    assert page.locator("#flat .scatterlayer .trace").nth(1).locator(".point").count() == alarms
    for chart in ("#variance", "#flat", "#solid", "#anomaly"):
        swipe_scrolls(page, chart)
    assert_sound(page, "file:")


def test_iris_has_three_dimensions_in_the_dark_and_prints_whole_in_the_light(show):
    iris = datasets.load_iris(as_frame=True)
    made = report(Monitor().fit(iris.data), iris.frame, color="target")
    page = show(made, color_scheme="dark", viewport={"width": 1900, "height": 900})
    expect(page.locator("#solid canvas")).to_have_attribute("aria-label", re.compile("2.*not kept"))
    expect(page.locator("section").last).to_have_css("background-color", "rgb(27, 33, 42)")
    # The last listener sees the page as it is handed to the printer.
    page.evaluate(f"""addEventListener("beforeprint", () => window.printed = {{
      edges: [...document.querySelectorAll(".point, .chart canvas, .chart svg")]
        .map((node) => node.getBoundingClientRect().right - document.body.getClientRects()[0].x),
      blue: ({BLUE_PIXELS})(document.querySelector("#solid canvas")),
      paper: document.querySelector("#flat svg").style.background,
    }})""")
    page.pdf(format="A4")
    printed = page.evaluate("printed")
    assert len(printed["edges"]) > 150
    assert max(printed["edges"]) < A4_PIXELS
    assert printed["blue"] > 500
    assert printed["paper"] == "rgb(255, 255, 255)"
    assert_sound(page, "file:")


@pytest.mark.parametrize("device", [{}, PHONE], ids=["mouse", "finger"])
def test_choosing_a_point_names_the_row_and_what_is_unusual(show, device):
    frame = pd.DataFrame(correlated(50, 4), [f"state {n}" for n in range(50)], list("abcd"))
    monitor = Monitor().fit(frame)
    frame.loc["state 7", "c"] += 30
    page = show(report(monitor, frame), **device)
    page.uncheck("#arrows")
    choose = page.touchscreen.tap if device else page.mouse.click
    choose(*middle(page.locator("#flat .trace").nth(1).locator(".point").first))
    expect(page.locator("#row-heading")).to_have_text("The chosen row")
    expect(page.locator("#row")).to_contain_text("state 7, row 7Alarm")
    expect(page.locator("#row tbody td").first).to_have_text("c")


def test_any_two_components_with_their_shares_and_a_biplot(show):
    digits = datasets.load_digits(as_frame=True).data
    digits.columns = [f"plant.north.hall_two.line_{n:02}.motor.temperature" for n in range(64)]
    model = StreamingPCA(30).fit(digits)
    page = show(report(model, digits))
    page.select_option("#across", index=4)
    page.select_option("#up", index=27)
    shares = model.explained_variance_ratio_
    expect(page.locator("#flat .xtitle")).to_have_text(f"pca4 ({shares[4]:.1%})")
    expect(page.locator("#flat .ytitle")).to_have_text(f"pca27 ({shares[27]:.1%})")
    drawn = page.evaluate("element('flat').data.slice(0, 2).flatMap((trace) => trace.y)")
    scores = np.asarray(model.transform(digits))[:, 27]
    assert np.sort(drawn) == pytest.approx(np.sort(scores), abs=1e-2)
    labels = [text for text in page.locator("#flat .annotation-text").all_text_contents() if text]
    strongest = np.argsort(-np.hypot(*model.components_[[4, 27]]))[:8]
    assert [int(re.search(r"\d\d", label)[0]) for label in labels] == list(strongest)
    assert max(map(len, labels)) < 25
    expect(page.locator("#drivers")).to_contain_text("The first 6 of 30 components")


def test_a_kernel_model_shows_in_a_notebook(visit, tmp_path):
    X = correlated(500, 3)
    made = report(StreamingKernelPCA(3).fit(X), X, color=[f"shop {n}" for n in range(500)])
    (tmp_path / "cell.html").write_text(f"<meta charset=utf-8>{made._repr_html_()}")
    frame = visit((tmp_path / "cell.html").as_uri()).frame_locator("iframe")
    expect(frame.locator("#loadings-note")).to_contain_text("This is a kernel model")
    expect(frame.locator("#arrows")).to_be_hidden()
    expect(frame.locator("#flat-legend")).to_contain_text("491 other values")
    frame.locator("#highlight").select_option(label="shop 321")
    expect(frame.locator("#flat-legend")).to_contain_text("shop 321 (1)499 other values")
    assert html.unescape(made._repr_html_()).count(made.html) == 1


def test_a_fleets_backtest(visit, tmp_path):
    broken = readings(900, seed=1, host=HOSTILE[0], fault=0)
    for record in broken[800:840]:
        record.update(a=record["a"] + 9, fault=1)
    records = interleaved(readings(900, host="good", fault=0), broken)
    pd.DataFrame(records).to_csv(tmp_path / "in.csv", index=False)
    flags = "--key", "host", "--label", "fault", "--report", tmp_path / "out.html"
    streampca("backtest", tmp_path / "in.csv", *flags)
    page = visit((tmp_path / "out.html").as_uri())
    expect(page.locator("#spans .legendtext")).to_have_text(["labelled incident", "episode"])
    expect(page.locator("#episodes")).to_contain_text(f"UTC{HOSTILE[0]}Alarm")
    expect(page.locator("#unusual tbody tr").first).to_contain_text(re.compile("2023-11-15 1[12]"))
    shaded = page.evaluate("element('anomaly').layout.shapes.length")
    page.select_option("#key", index=1)
    assert page.evaluate("element('anomaly').layout.shapes.length") <= shaded - 2
    assert_sound(page, "file:")
