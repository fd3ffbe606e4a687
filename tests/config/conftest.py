import pytest
import yaml

from app.config import ConfigError, load_settings


@pytest.fixture
def load_text(tmp_path):
    def load_text(content, environ=None):
        path = tmp_path / "gateway.yml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(path, environ or {})

    return load_text


@pytest.fixture
def load(load_text):
    """Load the smallest valid file, with these entries added to its sections."""

    def load(environ=None, producer=(), admin=(), serialization=(), kafka=(), auth=(), **sections):
        document = {
            "kafka": {
                "producer": {"bootstrap.servers": "kafka:9092", **dict(producer)},
                "admin": dict(admin),
                "serialization": {"schema.registry.url": "http://sr:8081", **dict(serialization)},
                **dict(kafka),
            },
            "auth": {"managementPortalUrl": "http://mp:8080/mp/", **dict(auth)},
            **sections,
        }
        return load_text(yaml.safe_dump(document), environ)

    return load


@pytest.fixture
def refusal(load, load_text):
    """The one-line message with which a file, given as text or as entries, is refused."""

    def refusal(content=None, **entries):
        with pytest.raises(ConfigError) as caught:
            load(**entries) if content is None else load_text(content)
        assert len(str(caught.value).splitlines()) == 1
        return str(caught.value)

    return refusal
