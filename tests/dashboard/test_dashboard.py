"""The page in a real browser, on a real broker and a real worker."""

import csv
import http.client
import random
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from operator import attrgetter
from pathlib import Path

import pytest
from playwright.sync_api import expect

from stream_nb import NaiveBayes
from stream_nb.dashboard import latest_records, model_view
from stream_nb.dashboard.followers import ModelFollower
from stream_nb.dashboard.observer import GroupObserver
from stream_nb.dashboard.server import serve_dashboard
from stream_nb.errors import UsageError
from stream_nb.http_server import create_listener, get_url
from stream_nb.kafka.clients import create_client
from stream_nb.logs.model_log import ModelLog
from stream_nb.settings import Settings
from tests.support.broker import create_unique_settings
from tests.support.browser import open_page
from tests.support.clients import wait_until
from tests.support.workers import WorkerGroupFixture

GOLF = list(csv.DictReader((Path(__file__).parents[2] / "configs/golf.csv").read_text().split()))
GOLF_FEATURES = dict.fromkeys(["Outlook", "Temp", "Humidity", "Windy"], "categorical")
MARKUP = "<img src=x onerror=alert(1)>"
LINK = '<a href="/x"><b>bold</b></a>'
TIMEOUT_SECONDS = 120  # The first use of a model compiles it.


@contextmanager
def run_dashboard(settings):
    with (
        create_listener("127.0.0.1", 0) as listener,
        GroupObserver(settings) as observer,
        serve_dashboard(observer, listener),
    ):
        yield get_url(listener)


@contextmanager
def run_in_thread(target):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(target, stop)
        try:
            yield
        finally:
            stop.set()
        future.result()


@pytest.fixture
def create_worker_group(tmp_path):
    with ExitStack() as stack:

        def create_group(kafka, features=GOLF_FEATURES, **model):
            group = WorkerGroupFixture(
                kafka, tmp_path, features, events={"label": "Play"}, model=model
            )
            return stack.enter_context(group)

        yield create_group


def create_settings(kafka):
    return Settings(kafka=kafka, events={"label": "Play"})


def wait_for_condition(condition):
    wait_until(condition, timeout=TIMEOUT_SECONDS)


def find_metric(page, name):
    return page.locator("#metrics > div", has_text=name).locator(".metric-value")


def test_golf_goes_from_no_data_to_live_numbers_and_the_textbook_answer(
    browser, broker, create_worker_group
):
    group = create_worker_group(create_unique_settings(broker), alpha=0)
    reference_model, correct_count = NaiveBayes(GOLF_FEATURES, alpha=0), 0
    for day in GOLF:
        correct_count += reference_model.predict_one(day) == day["Play"]
        reference_model.learn_one(day, day["Play"])

    with run_dashboard(group.settings) as address, open_page(browser, address) as page:
        expect(page.locator("#verdict h2")).to_have_text("No data yet")
        group.send(GOLF)
        with group.run_worker_in_thread():
            expect(page.locator("#verdict h2")).to_have_text("Healthy")
            expect(find_metric(page, "Accuracy")).to_have_text(f"{correct_count / 13:.1%}")
            expect(find_metric(page, "Workers")).to_have_text("1")
            expect(page.locator("#learned-from")).to_contain_text("14 events")
            expect(page.locator("#posteriors tr")).to_have_count(1 + latest_records.MAX_ROWS)

            day = {"Outlook": "Sunny", "Temp": "Cool", "Humidity": "High", "Windy": "true"}
            for name, value in day.items():
                page.locator(f"select[aria-label={name}]").select_option(value)
            expect(page.locator("#posterior .share")).to_have_text(["No0.63", "Yes0.37"])
            # 4/5 of the days without golf are humid, and 3/9 of those with.
            expect(page.locator("#evidence")).to_contain_text(re.compile(r"Humidity.2\.4"))
            page.locator("select[aria-label=Outlook]").select_option("Overcast")
            expect(page.locator("#posterior .share")).to_have_text(["Yes1.00", "No0.00"])
            expect(page.locator("#evidence")).to_contain_text("Outlookdecisive")

            group.send([(None, b"not json"), (None, b"[1]")])
            expect(find_metric(page, "Rejected")).to_have_text("12.5%")
            expect(page.locator("#rejects code")).to_have_text(["[1]", "not json"])
            group.send([(None, b"not json")] * 8)
            expect(page.locator("#verdict h2")).to_have_text("Messages are being rejected")
        expect(page.locator("#verdict h2")).to_have_text("No worker is running")

    # A new dashboard has the history, although no worker is running.
    with run_dashboard(group.settings) as address, open_page(browser, address) as page:
        expect(find_metric(page, "Accuracy")).to_have_text(f"{correct_count / 13:.1%}")


def test_the_calculator_takes_a_time_and_shows_its_interaction(
    browser, broker, create_worker_group
):
    features = {"ts": "datetime", "shop": "categorical"}
    group = create_worker_group(create_unique_settings(broker), features, adaptive=True)
    combinations = [
        ("02", "bar", "Yes"),
        ("14", "bar", "No"),
        ("02", "bank", "No"),
        ("14", "bank", "Yes"),
    ]
    group.send(
        {"ts": f"2027-01-07T{hour}:00:00Z", "shop": shop, "Play": label}
        for hour, shop, label in random.Random(0).choices(combinations, k=500)
    )
    group.run_worker()
    with run_dashboard(group.settings) as address, open_page(browser, address) as page:
        page.locator("select[aria-label=shop]").select_option("bar")
        for hour, label in (("02", "Yes"), ("14", "No")):
            page.locator("input[aria-label=ts]").fill(f"2027-01-14T{hour}:30")
            expect(page.locator("#posterior .share").first).to_have_text(
                re.compile(f"{label}(0.9|1)")
            )
        expect(page.locator("#evidence")).to_contain_text("of which interactions")
        expect(page.locator("#learned")).to_contain_text("datetime")


def test_markup_stays_text_and_every_kind_of_field_moves_the_posterior(
    browser, broker, create_worker_group
):
    features = {"size": "gaussian", LINK: "categorical", "note": "multinomial"}
    group = create_worker_group(create_unique_settings(broker, "kafka-python"), features)
    events = [
        {"size": size + shift, LINK: label, "note": note, "Play": label}
        for shift in (0, 1, 2)
        for size, note, label in ((1, "small one", MARKUP), (11, "large one", LINK))
    ]
    group.send([*events, (None, MARKUP.encode())])

    with (
        group.run_worker_in_thread(),
        run_dashboard(group.settings) as address,
        open_page(browser, address) as page,
    ):
        for selector in ("#classes", "#posterior", "#evidence", "#posteriors", "#rejects"):
            expect(page.locator(selector)).to_contain_text(MARKUP)
        for chart in ("#confusion th", "#learned svg text"):
            expect(page.locator(chart, has_text="<img s").first).to_be_attached()
            expect(page.locator(chart, has_text="<a hre").first).to_be_attached()
        assert page.locator("main img, main a").count() == 0

        top_class = page.locator("#posterior .share").first
        page.locator("input[aria-label=size]").fill("2")
        expect(top_class).to_have_text(f"{MARKUP}1.00")
        page.get_by_role("button", name="Clear").click()
        page.locator("input[aria-label=note]").fill("Large, large!")
        expect(top_class).to_have_text(f"{LINK}0.94")  # Odds of 4 to 1, twice.


@pytest.mark.cluster
def test_the_page_reports_a_broker_outage_and_recovers(browser, own_broker, create_worker_group):
    local = own_broker()
    group = create_worker_group(create_unique_settings(local.address))
    group.send(GOLF)
    group.run_worker()

    with run_dashboard(group.settings) as address, open_page(browser, address) as page:
        expect(page.locator("#learned-from")).to_contain_text("14 events")
        local.kill()
        expect(page.locator("#verdict h2")).to_have_text("Cannot reach Kafka")
        expect(page.locator("#verdict")).to_contain_text(f"No broker answers at {local.address}.")
        local.start()
        group.send(GOLF)
        with group.run_worker_in_thread():
            expect(page.locator("#verdict h2")).to_have_text("Healthy")
            expect(page.locator("#learned-from")).to_contain_text("28 events")


def test_the_server_is_read_only_and_checks_the_host_header(broker):
    def send_request(method, path, body=None, **headers):
        with closing(http.client.HTTPConnection(address.removeprefix("http://"))) as connection:
            connection.request(method, path, body, headers)
            return connection.getresponse()

    with run_dashboard(create_settings(create_unique_settings(broker))) as address:
        assert "default-src 'self';" in send_request("GET", "/").headers["Content-Security-Policy"]
        assert send_request("GET", "/api/state", Host="localhost:8050").status == 200
        assert send_request("GET", "/api/state", Host="elsewhere.example").status == 400
        assert send_request("PUT", "/api/state").status == 405
        assert send_request("POST", "/api/predict", b"[1]").status == 422
        assert send_request("POST", "/api/predict", b" " * 70_000).status == 413


def test_an_empty_host_does_not_bind_every_interface():
    with pytest.raises(UsageError, match="--host is empty"):
        create_listener("", 0)


def test_only_the_end_of_a_long_topic_is_read(broker, create_worker_group):
    kafka, parsed_values = create_unique_settings(broker), []
    group = create_worker_group(kafka)
    group.admin.create(kafka.output, 2, {})
    group.send([(b"%d" % index, b"%d" % index) for index in range(20_000)], kafka.output)
    follower = latest_records.LatestRecordsFollower(
        kafka, kafka.output, lambda value, _: parsed_values.append(int(value)) or {"seen": 1}
    )
    with run_in_thread(follower.run):
        wait_for_condition(lambda: len(follower.rows) == latest_records.MAX_ROWS)
    assert len(parsed_values) == 2 * latest_records.MAX_OFFSETS
    assert 19_999 in parsed_values


def test_a_model_whose_log_was_trimmed_past_the_reader_is_restored(broker, monkeypatch):
    def follow_unless_trimmed(model_log, lock):
        if trimmed.is_set() and model_log.start_offset == 0:
            model_log._reader.start_at({model_log.topic_partition: 0})
        follow(model_log, 0.5, lock=lock)

    trimmed, follow = threading.Event(), ModelLog.follow
    kafka = create_unique_settings(broker)
    client, follower = create_client(kafka), ModelFollower(create_settings(kafka))
    model = NaiveBayes(GOLF_FEATURES)
    with closing(client.create_admin()) as admin, closing(client.create_writer()) as writer:
        admin.create(kafka.model_log, 1, {})
        log = ModelLog(kafka.model_log, admin, None)
        log.append_snapshot(writer, model.learner, {}, end_offset=0)
        writer.flush()
        # Rewinds the reader, as if it had lagged behind the new log start offset.
        monkeypatch.setattr(ModelLog, "follow", follow_unless_trimmed)
        with run_in_thread(follower.run):
            wait_for_condition(lambda: follower.query_model(attrgetter("learned")) == 0)
            model.learn_one(GOLF[0], "No")
            log.append_snapshot(writer, model.learner, {}, end_offset=1)
            writer.flush()
            admin.trim(log.topic_partition, 1)
            trimmed.set()
            wait_for_condition(lambda: follower.query_model(attrgetter("learned")) == 1)
    assert follower.last_error is None


def test_a_wide_model_is_shown_in_part_and_can_be_searched():
    model = NaiveBayes({f"x{index}": "gaussian" for index in range(30)})
    for label in range(60):
        model.learn_one({"x29": label}, str(label), w=1 + label)
    summary = model_view.summarize_model(model)
    assert (summary["feature_count"], len(summary["features"])) == (30, model_view.MAX_FEATURES)
    assert (summary["class_count"], len(summary["classes"])) == (60, model_view.MAX_CLASSES)
    (feature,) = model_view.summarize_model(model, "X29")["features"]
    assert (summary["classes"][0]["name"], feature["means"][0]) == ("59", 59)
