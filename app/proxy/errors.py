"""What can be wrong with a request before its body is understood."""

from app.errors import CheckFailed, Reason


class BadRequest(CheckFailed):
    check = Reason.BAD_REQUEST


class BrokenBody(CheckFailed):
    """The body is cut short, or is not in the encoding that it claims."""

    check = Reason.BROKEN_BODY


class UploadTimeout(CheckFailed):
    check = Reason.UPLOAD_TIMEOUT


class EmptyStream(CheckFailed):
    check = Reason.EMPTY_STREAM
