"""Register the sample schemas for a topic: register-schemas.py REGISTRY_URL TOPIC"""

import sys

import requests

import schemas


def register(registry_url: str, topic: str) -> None:
    for side, name in (("key", "observation_key"), ("value", "heart_rate")):
        subject = f"{topic}-{side}"
        reply = requests.post(
            f"{registry_url}/subjects/{subject}/versions",
            json={"schema": schemas.read(name)},
            timeout=30,
        )
        reply.raise_for_status()
        print(f"{subject} has id {reply.json()['id']}")


if __name__ == "__main__":
    try:
        register(*sys.argv[1:])
    except requests.RequestException as error:
        sys.exit(f"The schemas were not registered: {error}")
