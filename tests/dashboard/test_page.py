"""The page in a real browser, with a real model and a simulated feed instead of a broker."""

import re
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect

from stream_nb import NaiveBayes
from stream_nb.dashboard.feed_view import summarize_feed
from stream_nb.dashboard.server import serve_dashboard
from stream_nb.http_server import create_listener, get_url
from stream_nb.monitoring.alerts.verdict import compute_verdict
from stream_nb.monitoring.feed import Window
from stream_nb.monitoring.status.history import FeedHistory
from stream_nb.monitoring.status.recent import RecentMetrics
from tests.support.browser import open_page
from tests.support.monitors import MonitorFixture

FEATURES = {"amount": "gaussian", "shop": "categorical", "note": "multinomial"}
NARROW_WIDTH = 390


class ObserverStub:
    """Serves what a `MonitorFixture` has learned and reported."""

    def __init__(self, harness):
        self.harness, self.model, self.posteriors = harness, self, []

    def query_model(self, query):
        return query(self.harness.model)

    def get_state(self):
        history = FeedHistory()
        for message in filter(None, [*self.harness.messages, self.harness.checkpoint]):
            history.add(message)
        recent = RecentMetrics.from_history(history, round(self.harness.time_ms))
        fields = {"group": "g", "topics": ["in", "out"], "has_data": True, "rejects": []}
        fields["posteriors"] = self.posteriors
        return summarize_feed(recent, False) | vars(compute_verdict(recent)) | fields


def create_observer(classes=("a", "b"), shares=None):
    rng, harness = np.random.default_rng(0), MonitorFixture(FEATURES, rate=500)
    for _ in range(20):
        indices = rng.choice(len(classes), 1_000, p=shares)
        columns = {
            "amount": 10 * indices + rng.normal(0, 3, 1_000),
            "shop": [f"shop {index % 5}" for index in indices + rng.integers(4, size=1_000)],
            "note": ["paid online"] * 1_000,
        }
        harness.process(columns, [classes[index] for index in indices])
    observer = ObserverStub(harness)
    posterior = list(zip(classes, (0.6, 0.4), strict=False))
    row = {"time": 0, "prediction": classes[0], "posterior": posterior, "label": classes[1]}
    observer.posteriors = [row | {"id": f"pay-{index:012x}"} for index in range(3)]
    return observer


def create_model_observer(features, rows, **options):
    model = NaiveBayes(features, **options)
    for event, label in rows:
        model.learn_one(event, label)
    return ObserverStub(MonitorFixture(features, model))


@contextmanager
def show_page(browser, observer, width=1400):
    with (
        create_listener("127.0.0.1", 0) as listener,
        serve_dashboard(observer, listener),
        open_page(browser, get_url(listener), width) as page,
    ):
        expect(page.locator("#posterior .share").first).to_be_visible()
        yield page


def find_field(page, name):
    return page.locator(f"#fields [aria-label={name}]")


def name_classes(count):
    """Names of 200 characters that differ only at the end."""
    return [f"{'department of ' * 14}n{index:03}" for index in range(count)]


@pytest.mark.parametrize("class_count", [2, 10, 40])
def test_a_narrow_page_is_steady_and_all_its_text_is_reached_by_keyboard(browser, class_count):
    classes = name_classes(class_count)
    with show_page(browser, create_observer(classes), NARROW_WIDTH) as page:
        expect(page.locator("#confusion tr")).to_have_count(1 + class_count)
        assert page.evaluate("document.documentElement.scrollWidth") == NARROW_WIDTH
        assert page.locator("#evidence b").first.bounding_box()["height"] < 80
        assert page.locator("[title]").count() == 0
        names = page.locator("#confusion th[scope=row]").all_inner_texts()
        assert len({name[-4:] for name in names}) == class_count
        colours = page.locator("#classes i").evaluate_all(
            "dots => dots.map(dot => dot.style.background)"
        )
        assert len(set(colours)) == class_count
        assert "pay-000000000002" in page.locator("#posteriors").inner_text()

        remaining = {"posterior", "evidence", "classes", "confusion", "posteriors"}
        find_field(page, "amount").focus()
        for _ in range(class_count + 30):
            page.keyboard.press("Tab")
            name, text = page.evaluate(
                "[document.activeElement.closest('[id]')?.id, document.activeElement.innerText]"
            )
            if name in remaining:
                assert any(label in text for label in classes), name
                assert page.evaluate("document.documentElement.scrollWidth") == NARROW_WIDTH
                remaining.remove(name)
        assert remaining == set()
        page.locator("#posteriors").click()
        assert f"{classes[1]}: 0.400" in page.locator("#posteriors").inner_text()


def test_a_rare_class_leads_with_precision_recall_and_average_precision(browser):
    with show_page(browser, create_observer(("ok", "fraud"), [0.97, 0.03])) as page:
        expect(page.locator("#quality-title")).to_have_text("Precision and recall")
        assert page.locator("#metrics dt").all_inner_texts()[:3] == [
            "Precision",
            "Recall",
            "Average precision",
        ]
        expect(page.locator("#verdict")).to_contain_text("For 'fraud', the model's precision is")
        expect(page.locator("#quality-note")).to_contain_text("The baseline ignores the features")


def test_the_calculator_says_what_it_cannot_score(browser):
    with show_page(browser, create_observer()) as page:
        posterior, amount = page.locator("#posterior"), find_field(page, "amount")
        for text in ("12,50", "450 EUR", "4-5"):
            amount.fill(text)
            expect(posterior).to_contain_text("amount must be one number")
            expect(amount).to_have_attribute("aria-invalid", "true")
            amount.fill(" 12.50")
            expect(posterior.locator(".share").first).to_have_text("b1.00")
        find_field(page, "note").fill("paid")
        find_field(page, "note").fill("paid zebra")
        expect(page.locator("#evidence .note")).to_have_text(re.compile("^note: .* never seen"))
        find_field(page, "note").fill("paid")
        expect(page.locator("#evidence .note")).to_have_count(0)

        page.route("**/api/*", lambda route: route.abort())
        amount.fill("1")
        expect(posterior).to_have_text("The dashboard's server does not answer.")
        expect(page.locator("#evidence")).to_be_empty()


def test_every_feature_is_reached_and_what_is_shown_is_what_is_scored(browser):
    names = [*(f"usage{index}" for index in range(55)), "age", "free"]
    rows = [
        (dict.fromkeys(names, value), label)
        for value, label in zip((0, 1, 9, 10), "aabb", strict=True)
    ]
    observer = create_model_observer(dict.fromkeys(names, "gaussian"), rows)
    with show_page(browser, observer) as page:
        search, top_class = page.locator("#search"), page.locator("#posterior .share").first
        search.fill("age")
        find_field(page, "age").fill("9")
        expect(top_class).to_have_text("b1.00")
        page.get_by_role("button", name="Next features").press("Enter")
        expect(page.locator("#feature-range")).to_have_text("13\u201324 of 56 matching features")
        search.fill("free ")
        expect(page.locator("#fields label")).to_have_text(["free", "age"])
        page.get_by_role("button", name="Clear").click()
        expect(page.locator("#fields label")).to_have_text(["free"])
        search.fill("age")
        expect(find_field(page, "age")).to_have_value("")
        expect(top_class).to_have_text("a0.50")


def test_typing_continues_while_another_feature_gets_its_51st_category(browser):
    rows = [({"shop": f"s{index}", "note": "x"}, "ab"[index % 2]) for index in range(50)]
    observer = create_model_observer({"shop": "categorical", "note": "multinomial"}, rows)
    with show_page(browser, observer) as page:
        find_field(page, "note").focus()
        page.keyboard.type("before ")
        observer.harness.model.learn_one({"shop": "s50"}, "a")
        expect(page.locator("input[aria-label=shop]")).to_be_visible()
        page.keyboard.type("after")
        expect(find_field(page, "note")).to_have_value("before after")
        find_field(page, "shop").fill("unknown")
        expect(page.locator("#evidence .note").first).to_have_text(
            re.compile("^shop: .* never seen")
        )


def test_learned_features_have_enough_digits_and_show_only_what_was_learned(browser):
    features = {"year": "binned", "id": "gaussian", "constant": "gaussian", "empty": "binned"}
    rows = [
        ({"year": 2015 + index % 6, "id": 100_019 + 2 * (index % 2), "constant": 7}, "a")
        for index in range(60)
    ]
    observer = create_model_observer(
        features, rows, edges={"year": [2016, 2017, 2018], "empty": [0]}
    )
    with show_page(browser, observer) as page:
        year, identifier, constant, empty = page.locator("#learned > div").all()
        expect(year.locator(".xtick text")).to_have_text(["2016", "2017", "2018"])
        identifier.locator("summary").press("Enter")
        expect(identifier.locator("td").nth(1)).to_have_text("100,020")
        assert "100020" in identifier.locator(".xtick text").all_text_contents()
        expect(constant.locator(".xtick text")).to_have_text(["7"])
        expect(constant.locator(".js-fill")).to_have_count(0)
        expect(empty.locator(".chart")).to_have_text("No value has been learned")


def test_every_reason_for_a_reject_has_an_example_that_stays(browser):
    def report_rejects(reasons, text):
        tables = {"rejects": dict.fromkeys(reasons, 1), "examples": dict.fromkeys(reasons, text)}
        time = round(observer.harness.time_ms)
        observer.harness.messages.append(Window(worker="w1", time=time, **tables))

    observer, reasons = create_observer(), [f"reason{index}" for index in range(8)]
    report_rejects(reasons, "first")
    with show_page(browser, observer) as page:
        expect(page.locator("#reasons td:last-child")).to_have_text(["first"] * 8)
        report_rejects(reasons[-1:], "second")
        expect(page.locator("#reasons tr").last).to_have_text("reason72first")

        page.locator("#posteriors").focus()
        observer.posteriors = []
        report_rejects(reasons[-1:], "third")
        expect(page.locator("#reasons tr").last).to_have_text("reason73first")
        expect(page.locator("#posteriors tr")).to_have_count(4)


def test_an_outage_breaks_the_lines(browser):
    observer = create_observer()
    for message in observer.harness.messages[10:]:
        message.time += 40_000
    observer.harness.time_ms += 40_000
    with show_page(browser, observer) as page:
        for chart in ("#quality", "#throughput"):
            expect(
                page.locator(f"{chart} .scatterlayer .trace").first.locator(".js-line")
            ).to_have_count(2)
