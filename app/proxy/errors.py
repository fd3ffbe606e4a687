"""What can be wrong with a request before its body is understood."""

from app.errors import CheckFailed, Unavailable


class BadRequest(CheckFailed):
    check = "bad_request"


class BrokenBody(CheckFailed):
    """The body is cut short, or is not in the encoding that it claims."""

    check = "broken_body"


class UploadTimeout(CheckFailed):
    check = "upload_timeout"


class ClientGone(Unavailable):
    check = "client_gone"


class EmptyStream(CheckFailed):
    check = "empty_stream"
