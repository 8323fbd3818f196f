import re
import subprocess
import tomllib
from datetime import date
from importlib.metadata import version
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.support.browser import launch_chromium

MARKUP_LABELS = ["<img src=x onerror=alert(1)>", "</script><b>bold</b>", "&amp; %{x}", "007"]
LONG_PREFIX = "department_of_customer_complaints_and_refunds_region_"
GOLF = Path(__file__).parents[2] / "configs/golf.csv"
A4_CONTENT_WIDTH = 703  # In CSS pixels, within the margins.
# Returns the text that extends past its section, unless it is in a region that scrolls.
FIND_OVERFLOW = """() => [...document.querySelectorAll("section :is(th, td, p, span, svg)")]
  .filter((element) => {
    const region = element.closest(".scrollable");
    const scrolls = region && getComputedStyle(region).overflowX === "auto";
    const limit = element.closest("section").getBoundingClientRect().right;
    return !scrolls && element.getBoundingClientRect().right > limit + 1;
  }).map((element) => element.textContent)"""


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def open_report(browser, replay_json, tmp_path):
    """Returns the page and the JSON of a replay. The page must raise no error and fetch nothing."""
    errors, contexts = [], []

    def open_page(table, *arguments, width=1280, **options):
        path, report = tmp_path / "in.csv", tmp_path / "report.html"
        table.write_csv(path)
        result = replay_json(path, "--label", "y", "--report", report, *arguments)
        contexts.append(browser.new_context(viewport={"width": width, "height": 800}, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith("http") and errors.append(request.url)
        )
        page.goto(report.as_uri())
        return page, result

    yield open_page
    for context in contexts:
        context.close()
    assert errors == []


def generate_table(names, row_count=2_000, shares=None):
    rng = np.random.default_rng(0)
    codes = rng.choice(len(names), row_count, p=shares)
    noise, signal = rng.normal(size=(2, row_count))
    return pl.DataFrame(
        {"noise": noise, "<i>x</i>": signal + 2 * codes, "y": np.array(names)[codes]}
    )


def list_long_names(class_count):
    return [f"{LONG_PREFIX}{index:02}" for index in range(class_count)]


def get_texts(page, selector):
    return page.locator(selector).all_text_contents()


def read_rows(page, selector):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return page.locator(f"{selector} tbody tr").evaluate_all(script)


def read_matrix(page):
    rows = read_rows(page, ".matrix")
    return np.array([[int(cell.replace(",", "") or 0) for cell in row[1:]] for row in rows])


@pytest.mark.parametrize("class_count", [2, 45])
def test_the_charts_show_the_results_without_scripts_and_names_stay_text(open_report, class_count):
    names = [*MARKUP_LABELS, *map(str, range(class_count))][:class_count]
    page, result = open_report(generate_table(names), java_script_enabled=False)
    assert get_texts(page, ".matrix tbody bdi") == list(result["classes"])[:40]
    assert set(names) == set(get_texts(page, ".classes bdi"))
    assert get_texts(page, ".bars th") == ["<i>x</i>", "noise"]
    assert get_texts(page, "#calibration .legend") == ["ideal", "plain"]
    low, *_, high = (float(text[:-1]) / 100 for text in get_texts(page, "#curve .y-tick"))
    line = page.locator("#curve polyline[data-name=plain]")
    last_y = 1 - float(line.get_attribute("points").split(",")[-1]) / 100
    assert line.is_visible()
    assert low + last_y * (high - low) == pytest.approx(result["accuracy"], abs=1e-4)
    assert page.get_by_role("cell", name=f"{result['accuracy']:.2%}").first.is_visible()
    assert page.locator("main img, main b, main i").count() == 0


def test_a_replay_without_labels_has_a_report_that_says_so(open_report):
    page, _ = open_report(pl.DataFrame({"x": [1.5, 2.5], "y": [None, None]}))
    assert "No event had a label" in page.inner_text("main")


def test_the_report_has_its_date_version_and_settings_but_no_secret(open_report, write_file):
    kafka = {"group": "g", "input": "i", "output": "o", "bootstrap_servers": "private-host:1"}
    model, decision = {"alpha": 0.5, "prior": {"a": 0.5, "b": 0.5}}, {"min_confidence": 0.7}
    settings = {"kafka": kafka, "events": {"label": "y"}, "model": model, "decision": decision}
    page, _ = open_report(generate_table(["a", "b"]), "-c", write_file("settings.toml", settings))
    shown = tomllib.loads(page.inner_text("#settings pre"))
    assert shown["model"].items() >= model.items()
    assert shown["decision"] == decision
    assert f"stream-nb {version('stream-nb')}" in page.inner_text("header")
    assert (date.today() - date.fromisoformat(page.inner_text("time")[:10])).days <= 1
    assert "private-host" not in page.content()


def test_influence_covers_the_whole_history(open_report):
    rng, row_count = np.random.default_rng(0), 600_000
    labels, is_early = rng.integers(2, size=row_count), np.arange(row_count) < row_count // 10
    early, late = rng.normal(size=(2, row_count)) + 2 * labels * [is_early, ~is_early]
    page, _ = open_report(pl.DataFrame({"early": early, "late": late, "y": labels}))
    assert get_texts(page, ".bars th") == ["late", "early"]


@pytest.mark.parametrize("delay", [0, 5])
def test_the_matrix_agrees_with_the_accuracy_and_shows_unpredicted_events(open_report, delay):
    page, result = open_report(pl.read_csv(GOLF).rename({"Play": "y"}), "--label-delay", delay)
    matrix = read_matrix(page)
    assert get_texts(page, ".matrix thead th") == ["Yes", "No", "none"]
    assert np.trace(matrix) / matrix[:, :2].sum() == result["accuracy"]
    assert (matrix[:, 2].sum(), matrix.sum()) == (delay + 1, 14)


def test_what_is_left_out_is_said_and_rows_add_up(open_report):
    table = generate_table(list_long_names(110), 5_000)
    noise = np.random.default_rng(1).normal(size=(len(table), 62))
    page, result = open_report(table.hstack(pl.DataFrame(noise)))
    supports = [metrics["support"] for metrics in result["classes"].values()]
    assert read_matrix(page).sum(axis=1).tolist() == supports[:40]
    for text in "The 70 rarest classes", "first 60 of 64 features", "(10 more)":
        assert text in page.inner_text("main")


def test_a_comparison_shows_both_models_the_winner_and_its_setting(open_report):
    table = generate_table(["a", "b"], 6_000)
    flipped = (
        pl.when(pl.int_range(pl.len()) < 3_000).then("<i>x</i>").otherwise(2 - pl.col("<i>x</i>"))
    )
    page, result = open_report(table.with_columns(flipped), "--compare")
    assert result["compare"]["adaptive"]["accuracy"] > result["accuracy"]
    assert re.search(r"The adaptive model wins.*adaptive = true", page.inner_text("#results"))
    for title in "Classes", "Confusion matrix", "Most influential features":
        assert {f"{title} (plain)", f"{title} (adaptive)"} <= set(get_texts(page, "h2"))


def test_text_shows_the_words_of_each_class(open_report):
    texts = ["please claim the prize today", "please meet the team today"] * 100
    page, _ = open_report(
        pl.DataFrame(
            {
                "text": [f"{text} n{row}" for row, text in enumerate(texts)],
                "y": ["spam", "ham"] * 100,
            }
        )
    )
    assert get_texts(page, ".tokens bdi") == [
        "text",
        "ham",
        "meet",
        "team",
        "spam",
        "claim",
        "prize",
    ]


def test_a_threshold_read_from_the_report_gives_its_false_alarms(
    open_report, replay_json, write_file, tmp_path
):
    page, _ = open_report(generate_table(["ok", "fraud"], 50_000, [0.998, 0.002]))
    assert get_texts(page, "h2")[1] == "Precision and recall of fraud"
    assert get_texts(page, "#results tbody th")[:3] == ["Precision", "Recall", "Average precision"]
    ticks = get_texts(page, "#curve .y-tick")
    assert len(set(ticks)) == len(ticks) > 2

    page.get_by_role("slider").focus()
    before = page.inner_text("output")
    page.keyboard.press("ArrowLeft")
    assert page.inner_text("output") != before
    pattern = r"threshold = (\S+) finds (\d+) .* with ([\d,]+) false alarms"
    threshold, found, false_alarms = re.match(pattern, page.inner_text("output")).groups()
    decision = {"positive_label": "fraud", "threshold": float(threshold)}
    settings = write_file("settings.toml", {"events": {"label": "y"}, "decision": decision})
    fraud = replay_json(tmp_path / "in.csv", "-c", settings)["classes"]["fraud"]
    assert fraud["predicted"] == pytest.approx(
        int(found) + int(false_alarms.replace(",", "")), abs=2
    )
    assert fraud["predicted"] * fraud["precision"] == pytest.approx(int(found), abs=1)


@pytest.mark.parametrize("class_count", [2, 10, 40])
def test_a_narrow_screen_is_readable_and_works_by_keyboard(open_report, class_count):
    names = list_long_names(class_count)
    page, _ = open_report(generate_table(names), "--compare", width=390)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(FIND_OVERFLOW) == []
    font_sizes = (
        "elements => elements.map(element => parseFloat(getComputedStyle(element).fontSize))"
    )
    assert min(page.locator("main :is(th, td, span, p)").evaluate_all(font_sizes)) >= 12
    assert set(names) == set(get_texts(page, ".classes bdi"))

    scrolled = []
    for _ in range(page.locator(".scrollable, input").count()):
        page.keyboard.press("Tab")
        assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
        focused = page.locator(":focus")
        if focused.evaluate("element => element.scrollWidth > element.clientWidth"):
            scrolled.append(focused.get_attribute("aria-label"))
            page.keyboard.press("ArrowRight")
            page.wait_for_function("() => document.activeElement.scrollLeft > 0")
    matrices = ["Confusion matrix (plain)", "Confusion matrix (adaptive)"]
    assert scrolled == (matrices if class_count > 2 else [])


@pytest.mark.parametrize("class_count", [2, 10, 40])
def test_printing_keeps_every_class_and_splits_no_chart(open_report, class_count, tmp_path):
    names = list_long_names(class_count)
    page, _ = open_report(generate_table(names, 20_000), width=A4_CONTENT_WIDTH)
    page.emulate_media(media="print")
    assert page.evaluate(FIND_OVERFLOW) == []
    page.pdf(path=tmp_path / "report.pdf", prefer_css_page_size=True)
    command = ["pdftotext", "-layout", tmp_path / "report.pdf", "-"]
    pages = subprocess.check_output(command, text=True).split("\f")
    assert [name for name in names if name not in "".join(pages)] == []

    def get_page_from(heading):
        return next(text[text.index(heading) :] for text in pages if heading in text)

    assert re.search(r"15k\s+labelled events", get_page_from("Learning curve"))
    assert re.search(r"100%\s+confidence", get_page_from("Calibration"))
    assert re.search(rf"^ *{class_count} +depart", get_page_from("Confusion matrix"), re.MULTILINE)
