"""Reads a schema from a file."""

import json
from pathlib import Path

from app.codec.errors import InvalidSchema


def read_schema_file(path: Path) -> str:
    """Read an .avsc file, or a registry's request or reply that holds a schema."""
    try:
        document = json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidSchema(f"it cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise InvalidSchema("it is not UTF-8 text") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InvalidSchema(f"it is not JSON ({place}: {error.msg})") from None
    except (RecursionError, ValueError):
        raise InvalidSchema("it is nested too deeply, or has too long a number") from None
    match document:
        case {"schema": str(text)} if "type" not in document:
            return text
    return json.dumps(document)
