import gzip
import http.client
import queue
import signal
import socket
import stat
import subprocess
import sys
import threading
import webbrowser
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import psutil
import pytest
from driving import run_server
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import bendlab as bl
from bendlab.api.assets import get_page_file
from bendlab.hosts.browser import launch_browser
from bendlab.hosts.server import Server, _create_listener


def run_bendlab(*arguments):
    command = [sys.executable, "-m", "bendlab", *map(str, arguments), "--no-browser"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_server_listens_on_loopback_only(server):
    assert {c.laddr.ip for c in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}


@pytest.mark.parametrize(("host", "status"), [("localhost", 200), ("rebound.example", 400)])
def test_server_checks_the_host_header(server, host, status):
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
    connection.request("GET", "/", headers={"Host": host})
    assert connection.getresponse().status == status
    connection.close()


@pytest.mark.parametrize("origin", ["http://other.example", "http://127.0.0.1:1", "null", None])
def test_server_refuses_other_origins(server, origin):
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{urlsplit(server.url).netloc}/session", origin=origin, proxy=None)


def test_page_is_small_and_self_contained(open_lab, server):
    script = get_page_file("server.js").read_bytes() + get_page_file("index.html").read_bytes()
    assert len(gzip.compress(script)) < 250_000
    requested_urls = open_lab().page.evaluate(
        "performance.getEntriesByType('resource').map((e) => e.name)"
    )
    assert requested_urls == [f"{server.public_url}server.js"]


def test_port_in_use(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as bound_socket:
        port = bound_socket.getsockname()[1]
        assert f"port {port}: it is in use" in run_bendlab("--port", port).stderr
        monkeypatch.setattr("bendlab.hosts.server.DEFAULT_PORT", port)
        with _create_listener(None) as listener:
            assert listener.getsockname()[1] != port


def test_invalid_file_gives_one_line_without_traceback(tmp_path):
    (tmp_path / "bad.json").write_text("{")
    for name, expected_message in (("bad.json", "not JSON"), ("none.json", "No such file")):
        result = run_bendlab(tmp_path / name)
        assert result.returncode == 1
        assert expected_message in result.stderr
        assert len(result.stderr.splitlines()) == 1


def test_show_serves_a_scripts_network_until_ctrl_c(open_lab):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "import bendlab as bl;"
        "bl.show(bl.Network([bl.Layer([[2, 0], [0, 4]])]), port=0, browser=False); print('back')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            assert (
                open_lab(url=process.stdout.readline().split()[-1]).get_value("Image of v")
                == "(3, 2)"
            )
        finally:
            process.send_signal(signal.SIGINT)
        assert "back" in process.stdout.read()
    assert process.returncode == 0


@pytest.fixture(scope="module")
def private_server(tmp_path_factory):
    path = tmp_path_factory.mktemp("private") / "scene.json"
    bl.save(bl.Scene(bl.mlp([2, 2]), title="Private title"), path)
    with run_server(path) as process:
        yield process


@pytest.mark.parametrize("template", [None, "", "wrong", "{:.47}", "{}0", "{}"])
def test_only_the_exact_token_gets_the_served_scene_and_library(private_server, template):
    address = urlsplit(private_server.url)
    token = address.query.removeprefix("token=")
    protocols = None if template is None else ["restricted", f"token.{template.format(token)}"]
    options = {"origin": f"http://{address.netloc}", "subprotocols": protocols, "proxy": None}
    open_library = {"action": {"type": "OpenFromLibrary", "index": 0}}
    with connect(f"ws://{address.netloc}/session", **options) as connection:
        for request in ({"is_initial": True}, {"is_initial": True, "changes": [open_library]}):
            connection.send(msgspec.msgpack.encode(request))
            assert (b"Private title" in connection.recv()) == (template == "{}")


def test_responses_set_no_cookie_and_disable_the_referrer(private_server):
    address = urlsplit(private_server.url)
    with closing(http.client.HTTPConnection(address.netloc)) as connection:
        connection.request("GET", f"/?{address.query}")
        headers = connection.getresponse().headers
    assert headers["Referrer-Policy"] == "no-referrer"
    assert "Set-Cookie" not in headers


def test_the_browser_gets_the_token_from_a_private_file(open_lab, monkeypatch):
    targets = queue.Queue()
    monkeypatch.setattr(webbrowser, "open", targets.put)
    server = Server(bl.Scene(bl.mlp([2, 2]), title="Private title"), port=0)
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        launch_browser(server)
        target = targets.get(timeout=60)
        assert urlsplit(server.url).query.removeprefix("token=") not in target
        assert stat.S_IMODE(Path.from_uri(target).stat().st_mode) == 0o600
        lab = open_lab(url=server.public_url)
        lab.page.goto(target)
        expect(lab.get_by_role("heading", "Private title")).to_be_visible(timeout=60_000)
    finally:
        server._server.should_exit = True
        thread.join()


def test_command_opens_a_scene_file_without_a_suffix(open_lab, tmp_path):
    bl.save(bl.Scene(bl.mlp([2, 2]), title="No suffix"), tmp_path / "name")
    with run_server(tmp_path / "name") as process:
        expect(open_lab(url=process.url).get_by_role("heading", "No suffix")).to_be_visible()
