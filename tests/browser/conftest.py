import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial

import pytest
from playwright.sync_api import Browser, expect, sync_playwright

from tests.browser import server as jupyter
from tests.browser.jupyterlab import PATIENCE_S, Notebook


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    chromium = shutil.which("chromium")
    if chromium is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Chromium is not on PATH. Install it with: apt-get install chromium")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def open_notebook(browser, tmp_path_factory) -> Iterator[Callable[..., Notebook]]:
    with jupyter.running_server(tmp_path_factory.mktemp("jupyter")) as server:
        yield partial(jupyter.open_notebook, browser, server)
