"""A real JupyterLab on a loopback port, under a base_url, and a Chromium that reaches only it."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import nbformat
from playwright.sync_api import Browser, Route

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


@contextmanager
def running_server(folder: Path) -> Iterator[Server]:
    home, root = folder / "jupyter", folder / "notebooks"
    root.mkdir(parents=True)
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


def open_notebook(
    browser: Browser, server: Server, name: str, *cells: nbformat.NotebookNode
) -> Notebook:
    """Write a notebook of the given cells, and open it in a window of its own."""

    def only_the_server(route: Route) -> None:
        if route.request.url.startswith(server.url):
            route.continue_()
        else:
            route.abort()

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
