from types import SimpleNamespace

import pytest
from driving import DESKTOP, LabDriver, launch_chromium, run_server, serve_directory
from hypothesis import settings

from bendlab.cli.publish import publish
from bendlab.lab.storage.scene_links import encode_link

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def raise_logged_exceptions(caplog):
    """Fail the test on an unexpected exception, which a session only logs."""
    yield
    for record in caplog.get_records("call"):
        if record.name == "bendlab" and record.exc_info:
            raise record.exc_info[1]


@pytest.fixture(scope="session")
def browser():
    """The Chromium instance that all page tests share."""
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def server():
    """A local server with the default scene."""
    with run_server() as process:
        yield process


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The published lab, on a static host and under a sub-path."""
    root = tmp_path_factory.mktemp("site")
    publish(root / "course" / "lab")
    with serve_directory(root) as url:
        yield SimpleNamespace(url=f"{url}course/lab/")


@pytest.fixture
def host():
    """The name of the fixture that `open_lab` opens. Parametrize it with "site" for Pyodide."""
    return "server"


@pytest.fixture
def open_lab(browser, host, request):
    """A function that opens the page, optionally on a scene. A page error fails the test."""
    contexts = []
    errors = []

    def open_page(scene=None, *, url=None, **options):
        contexts.append(browser.new_context(**DESKTOP | options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        url = url or request.getfixturevalue(host).url
        page.goto(url if scene is None else f"{url}#{encode_link(scene)}")
        return LabDriver(page).wait_until_idle()

    yield open_page
    for context in contexts:
        context.close()
    assert not errors
