"""The yardstick for small posts: a Flask view that does nothing."""

from flask import Flask

app = Flask(__name__)


@app.post("/topics/<topic>")
def publish(topic: str) -> str:
    return ""
