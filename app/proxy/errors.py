"""What can be wrong with a request before its body is understood."""


class BadRequest(Exception):
    pass


class BrokenBody(Exception):
    """The body is cut short, or is not in the encoding that it claims."""


class UploadTimeout(Exception):
    pass


class EmptyStream(Exception):
    pass
