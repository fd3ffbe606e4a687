"""A Flask view that does nothing, for the least that a request can cost under our gunicorn."""

from flask import Flask, request

app = Flask(__name__)


@app.route("/kafka/<path:_>", methods=["GET", "POST"])
def nothing(_: str) -> str:
    # An unread body would close the connection.
    request.get_data()
    return ""
