import json
import threading
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller

from contour_node.node.alerts import Alerter
from contour_node.node.stand_in import free_port
from contour_node.workflow.work import Work
from tests.support.nodes import QUIET


class Inbox:
    def __init__(self):
        self.mails, self.posts, self.port = [], [], free_port()

    async def handle_DATA(self, _server, _session, envelope):  # noqa: N802
        self.mails.append(message_from_bytes(envelope.content).get_payload(decode=True).decode())
        return "250 OK"


@pytest.fixture
def alerting(make_node):
    inbox = Inbox()

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            inbox.posts.append(
                json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"]
            )
            self.send_response(204)
            self.end_headers()

    smtp = Controller(inbox, "127.0.0.1", inbox.port, server_hostname="test")
    with HTTPServer(("127.0.0.1", 0), Hook) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,)).start()
        section = f"[alerts]\nemail_to=a@example.org\nsmtp_host=127.0.0.1\nsmtp_port={inbox.port}\n"
        node = make_node(
            free_port(), sections=f"{section}webhook = http://127.0.0.1:{web.server_port}/"
        )
        alerter = Alerter(node.store)
        node.tend = lambda: [alerter.tend(node.settings) for _ in range(2)]
        yield node, inbox, smtp
        smtp.stop()
        web.shutdown()


def test_a_held_job_is_told_once_on_each_channel_even_if_one_is_down(alerting, ct_files):
    node, inbox, smtp = alerting
    node.push(ct_files, abort=True)
    node.advance(QUIET)
    node.tend()
    smtp.start()
    node.tend()
    assert (
        [mail.strip() for mail in inbox.mails]
        == inbox.posts
        == ["Job 1 is held: see `contour-node jobs show`."]
    )


def test_a_dead_destination_a_stuck_worker_and_a_low_disk(alerting, ct_files, monkeypatch):
    node, inbox, smtp = alerting
    smtp.start()
    node.push(ct_files)
    node.settle()
    claim = Work(node.store, "w").claim()
    node.clock.now += 3601
    node.tend()
    Work(node.store, "w").hand_back(claim)
    node.advance(QUIET)
    node.tend()
    assert len(inbox.mails) == 1
    node.advance(301)
    node.tend()
    for free in (-1, 10**12, -1):
        monkeypatch.setattr(
            "shutil.disk_usage", lambda _, free=free: type("Usage", (), {"free": free})
        )
        node.tend()
    expected = ("one job for over 60", "destination tps", "disk", "disk")
    assert all(part in mail for part, mail in zip(expected, inbox.mails, strict=True))
    assert not any("SYNTHETIC" in mail for mail in inbox.mails)
