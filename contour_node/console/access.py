"""Logging in, and what every request must show."""

import hmac
import secrets
from datetime import timedelta

from flask import (
    Flask,
    Response,
    abort,
    redirect,
    render_template,
    request,
    session,
    url_for,
)
from flask.typing import ResponseReturnValue

from contour_node.console.users import Throttle, Users
from contour_node.store.store import Store

_PUBLIC = {"login", "static", "healthz", "metrics"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; form-action 'self'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
SHIFT = timedelta(hours=8)


def require_login(app: Flask, store: Store, is_https: bool) -> None:
    now = store.clock.steady
    users, throttle = Users(store.data_dir), Throttle(now)
    # A new key at each start, and the list of logins in memory: logging out really ends one.
    app.secret_key, logins = secrets.token_bytes(32), dict[str, tuple[str, float]]()
    app.config.update(
        SESSION_COOKIE_SAMESITE="Strict",
        SESSION_COOKIE_SECURE=is_https,
        MAX_CONTENT_LENGTH=10_000,
    )

    @app.before_request
    def guard() -> ResponseReturnValue | None:
        token = (
            session.setdefault("token", secrets.token_hex())
            if request.endpoint not in _PUBLIC - {"login"}
            else ""
        )
        if request.method == "POST" and not (
            token
            and hmac.compare_digest(
                request.form.get("token", "").encode(), token.encode()
            )
        ):
            abort(400, "This form has expired. Go back, reload it and try again.")
        password_hash, until = logins.get(token, ("", 0))
        is_in = (
            now() < until
            and users.hashes().get(session.get("user", "")) == password_hash
        )
        return (
            None if is_in or request.endpoint in _PUBLIC else redirect(url_for("login"))
        )

    @app.after_request
    def harden(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.route("/login", methods=["GET", "POST"])
    def login() -> ResponseReturnValue:
        if request.method != "POST":
            return render_template("login.html", problem="")
        name = request.form.get("name", "")[:64]
        if not throttle.allows(name):
            return render_template(
                "login.html", problem="Too many tries. Wait five minutes."
            ), 429
        if not users.accepts(name, request.form.get("password", "")):
            # People type their password into the wrong field.
            known = name if name in users.hashes() else "unknown"
            store.record("denied", operator=known, peer=request.remote_addr)
            return render_template("login.html", problem="Wrong name or password."), 401
        throttle.forgive(name)
        session.clear()
        session.update(user=name, token=secrets.token_hex())
        logins[session["token"]] = (
            users.hashes()[name],
            now() + SHIFT.total_seconds(),
        )
        store.record("logged_in", operator=name, peer=request.remote_addr)
        return redirect(url_for("queue"))

    @app.post("/logout")
    def logout() -> ResponseReturnValue:
        logins.pop(session["token"], None)
        session.clear()
        return redirect(url_for("login"))
