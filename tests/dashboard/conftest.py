import pytest
from playwright.sync_api import expect

from tests.support.browser import launch_chromium


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=120_000)  # The first use of a model compiles it.
    with launch_chromium() as launched:
        yield launched
