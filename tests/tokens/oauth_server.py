"""A real OAuth2 server, on authlib's server side, whose refresh tokens work once."""

import threading
from dataclasses import dataclass

from authlib.integrations.flask_oauth2 import AuthorizationServer
from authlib.oauth2.rfc6749 import ClientMixin, TokenMixin
from authlib.oauth2.rfc6749.grants import RefreshTokenGrant
from flask import Flask, request
from werkzeug.serving import make_server

CLIENT_ID, CLIENT_SECRET, FIRST_REFRESH_TOKEN = "connector", "connector-secret", "first-refresh"


class _Client(ClientMixin):
    def get_client_id(self):
        return CLIENT_ID

    def get_allowed_scope(self, scope):
        return scope

    def check_client_secret(self, client_secret):
        return client_secret == CLIENT_SECRET

    def check_endpoint_auth_method(self, method, endpoint):
        return method == "client_secret_basic"

    def check_grant_type(self, grant_type):
        return grant_type == "refresh_token"


@dataclass
class _Credential(TokenMixin):
    refresh_token: str

    def check_client(self, client):
        return client.get_client_id() == CLIENT_ID

    def get_scope(self):
        return "read"

    def get_expires_in(self):
        return 3600


class OAuthServer:
    def __init__(self):
        self.requests = 0
        self.access_token = None
        live = {FIRST_REFRESH_TOKEN}
        one_at_a_time = threading.Lock()

        class SingleUse(RefreshTokenGrant):
            INCLUDE_NEW_REFRESH_TOKEN = True

            def authenticate_refresh_token(self, refresh_token):
                return _Credential(refresh_token) if refresh_token in live else None

            def authenticate_user(self, credential):
                return "ana"

            def revoke_old_credential(self, credential):
                live.remove(credential.refresh_token)

        def save(token, oauth_request):
            live.add(token["refresh_token"])
            self.access_token = token["access_token"]

        flask = Flask(__name__)
        flask.config["OAUTH2_REFRESH_TOKEN_GENERATOR"] = True
        authority = AuthorizationServer(
            flask, lambda client_id: _Client() if client_id == CLIENT_ID else None, save
        )
        authority.register_grant(SingleUse)

        @flask.post("/token")
        def issue():
            with one_at_a_time:
                self.requests += 1
                return authority.create_token_response()

        @flask.get("/me")
        def me():
            valid = request.headers.get("Authorization") == f"Bearer {self.access_token}"
            return ("ana", 200) if valid else ("", 401)

        self._server = make_server("127.0.0.1", 0, flask, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def close(self):
        self._server.shutdown()
