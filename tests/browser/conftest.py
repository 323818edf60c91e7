"""A real JupyterLab on a loopback port, under a base_url, and a Chromium that reaches only it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import nbformat
import pytest
from playwright.sync_api import Browser, Route, expect, sync_playwright

from tests.browser.jupyterlab import PATIENCE_S, Notebook

REPOSITORY = Path(__file__).parents[2]
SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}


class Server(NamedTuple):
    url: str
    token: str
    root: Path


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
def server(browser: Browser, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    home, root = tmp_path_factory.mktemp("jupyter"), tmp_path_factory.mktemp("notebooks")
    for name, values in SETTINGS.items():
        path = home / "settings" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    folders = {
        "JUPYTER_CONFIG_DIR": home / "config",
        "JUPYTER_DATA_DIR": home / "data",
        "JUPYTER_RUNTIME_DIR": home / "runtime",
        "JUPYTERLAB_SETTINGS_DIR": home / "settings",
        "JUPYTERLAB_WORKSPACES_DIR": home / "workspaces",
        "IPYTHONDIR": home / "ipython",
        "PYTHONPATH": REPOSITORY,
    }
    token = secrets.token_hex(16)
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", "--port=0", "--ServerApp.base_url=/user/ada/"),
        *("--expose-app-in-browser", "--LabApp.extension_manager=readonly"),
    ]
    environment = os.environ | {name: str(path) for name, path in folders.items()}
    environment["JUPYTER_TOKEN"] = token
    log = home / "server.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=root, env=environment, stdout=output, stderr=output) as lab,
    ):
        try:
            deadline = time.monotonic() + PATIENCE_S
            while "is running at" not in log.read_text():
                assert lab.poll() is None, log.read_text()
                assert time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            (info,) = (home / "runtime").glob("jpserver-*.json")
            yield Server(json.loads(info.read_text())["url"], token, root)
        finally:
            lab.terminate()


@pytest.fixture(scope="module")
def open_notebook(browser: Browser, server: Server) -> Callable[..., Notebook]:
    """Write a notebook of the given cells, and open it in a window of its own."""

    def only_the_server(route: Route) -> None:
        if route.request.url.startswith(server.url):
            route.continue_()
        else:
            route.abort()

    def open_notebook(name: str, *cells: nbformat.NotebookNode) -> Notebook:
        path = server.root / f"{name}.ipynb"
        kernel = {"name": "python3", "display_name": "Python 3"}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), path)
        context = browser.new_context(viewport={"width": 1100, "height": 1100})
        context.set_default_timeout(PATIENCE_S * 1000)
        context.route("**/*", only_the_server)
        url = f"{server.url}doc/workspaces/{name}/tree/{path.name}?token={server.token}"
        notebook = Notebook(context.new_page(), url, path)
        notebook.open()
        return notebook

    return open_notebook
