"""The ways in which an alert reaches people: e-mail and a webhook."""

import json
import smtplib
import socket
import ssl
import urllib.request
from collections.abc import Callable
from email.message import EmailMessage
from email.utils import formatdate
from functools import partial
from http.client import HTTPException
from typing import Any

from contour_node.config.sections import AlertKeys

SEND_FAILURES = (OSError, HTTPException)
_TIMEOUT_SECONDS = 15


def recipients(keys: AlertKeys) -> dict[str, Callable[[str], None]]:
    """For each, a function that returns only if that very recipient has taken the text."""
    found: dict[str, Callable[[str], None]] = {}
    if keys.webhook:
        found["webhook"] = partial(_post, keys.webhook)
    for address in keys.email_to:
        found[address] = partial(_mail, keys, address)
    return found


def _mail(keys: AlertKeys, address: str, text: str) -> None:
    message = EmailMessage()
    message["Subject"] = f"contour-node on {socket.gethostname()} needs attention"
    message["From"] = keys.email_from or keys.email_to[0]
    message["To"] = ", ".join(keys.email_to)
    message["Date"] = formatdate()
    message.set_content(text)
    with smtplib.SMTP(
        keys.smtp_host, keys.smtp_port, socket.gethostname(), _TIMEOUT_SECONDS
    ) as server:
        if keys.smtp_starttls:
            server.starttls(context=ssl.create_default_context())
        server.send_message(message, to_addrs=[address])


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """urllib would follow with a GET that has no body, and a login page would answer 200."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _post(url: str, text: str) -> None:
    body = json.dumps({"text": text}).encode()
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    urllib.request.build_opener(_NoRedirects).open(
        request, timeout=_TIMEOUT_SECONDS
    ).close()
