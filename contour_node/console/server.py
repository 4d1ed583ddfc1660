"""The console as a role."""

import logging
import threading

from waitress.server import create_server

from contour_node.config.settings import Settings
from contour_node.console.pages import make_app
from contour_node.errors import ContourNodeError
from contour_node.service.role import Role
from contour_node.store.store import Store

_MAX_REQUEST_BYTES = 100_000


class Console(Role):
    def __init__(self, settings: Settings, store: Store, _owner: str) -> None:
        super().__init__(settings, store)
        if not settings.has_console:
            raise ContourNodeError(f"{settings.file} has no [console] section.")
        app, keys = make_app(store, lambda: self.settings), settings.console
        try:
            self.server = create_server(
                app,
                host=keys.bind,
                port=keys.port,
                max_request_body_size=_MAX_REQUEST_BYTES,
            )
        except (OSError, ValueError) as error:
            raise ContourNodeError(
                f"Cannot listen on {keys.bind}:{keys.port}: {error}."
            ) from error

    def work(self) -> None:
        keys = self.settings.console
        logging.getLogger(__name__).info("Serving http://%s:%s/", keys.bind, keys.port)
        threading.Thread(target=self.server.run, daemon=True).start()
        self.stopping.wait()
