"""The objects behind Flask's proxies, for code that runs on every request.

Each use of a proxy takes three calls and an exception, which added up to a tenth of a small post.
Flask documents `_get_current_object` under "Notes On Proxies".
"""

from collections.abc import Callable
from typing import Any

import flask

this_app: Callable[[], flask.Flask] = flask.current_app._get_current_object  # type: ignore[attr-defined]
this_request: Callable[[], flask.Request] = flask.request._get_current_object  # type: ignore[attr-defined]
this_g: Callable[[], Any] = flask.g._get_current_object
