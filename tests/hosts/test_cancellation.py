"""Opening a slow lesson neither blocks the real server nor outlives Ctrl-C."""

import signal
from contextlib import ExitStack

import msgspec
from driving import run_server
from websockets.sync.client import connect

# Editing a bias forces each button's stack to be built, so opening this takes minutes.
STEP = """[[steps]]
say = "x"
set = {{ view = "depth" }}
buttons = [{0}]
"""
BUTTON = (
    '{{ label = "b", set = {{ stack = {{ width = 700, depth = 5, seed = {0} }}, unit_bias = 1 }} }}'
)
STEPS = (STEP.format(", ".join(BUTTON.format(8 * n + k) for k in range(8))) for n in range(100))
LESSON = ('title = "Slow"\n' + "".join(STEPS)).encode()


def send_request(socket, *actions):
    changes = [{"action": action} for action in actions]
    socket.send(msgspec.msgpack.encode({"changes": changes, "screen": {"pane_size": 16}}))


def receive_reply(socket):
    return msgspec.msgpack.decode(socket.recv())


def test_slow_lessons_are_cancelled_by_an_edit_and_by_ctrl_c():
    with run_server() as server, ExitStack() as stack:
        origin = server.public_url.rstrip("/")
        url = f"{origin.replace('http', 'ws')}/session"
        options = {"origin": origin, "max_size": None}
        tabs = [stack.enter_context(connect(url, **options)) for _ in range(6)]
        for tab in tabs:
            send_request(tab, {"type": "OpenFile", "name": "slow.toml", "content": LESSON})
        assert all(receive_reply(tab)["is_applying"] for tab in tabs)

        for tab in tabs[1:]:
            send_request(tab)
        send_request(tabs[0], {"type": "Set", "field": "v", "value": [3, 4]})
        reply = receive_reply(tabs[0])
        assert reply["settings"]["v"] == [3, 4]
        assert "cancelled" in reply["errors"][0]["message"]

        server.send_signal(signal.SIGINT)
        assert server.wait(timeout=60) == 0
