"""Asks a provider to revoke one token (RFC 7009), and judges whether its answer confirms that."""

from collections.abc import Callable

from app.tokens.errors import AuthoriseAgain, BadConfiguration, TokenError, TryLater
from app.tokens.job import Job
from app.tokens.oauth.refusals import ClientRefused, provider_error_in, refusal
from app.tokens.oauth.transport import send


def revoke_token(job: Job, token: str, kind: str, *, is_refused: Callable[[], bool]) -> bool:
    """Return True if the provider revoked the token, and False if it had already ended.

    `is_refused` finds out whether the token endpoint refuses the grant. Raises TokenError.
    """
    signer = job.request.signer
    try:
        return _ask(job, token, kind, job.endpoints.revocation_uri, is_refused)
    except ClientRefused:
        if not (signer and signer.client):
            raise
    # Okta wants the called endpoint as an assertion's audience, and Keycloak the token endpoint.
    return _ask(job, token, kind, signer.client.audience, is_refused)


def _ask(job: Job, token: str, kind: str, audience: str, is_refused: Callable[[], bool]) -> bool:
    request = job.request.revocation(job.endpoints.revocation_uri, token, kind, audience)
    reply = send(request, job.timeouts)
    reported = provider_error_in(job.reply_rules.parse(reply)[0])
    failure: TokenError = refusal(reply, reported, request.secrets)
    if reply.status < 300:
        # RFC 7009 answers 200 for a token that is already dead, and Keycloak adds this code.
        if reported and reported.code == "invalid_token":
            return False
        if reply.defect:
            failure = TryLater(f"the provider's reply {reply.defect}")
        elif reply.body.lstrip().startswith(b"<"):
            failure = BadConfiguration("sluicegate.revocation.uri: the answer is a web page")
        elif reported is None:
            return True
    if isinstance(failure, AuthoriseAgain):
        # An endpoint that wants another kind of request answers in the same words, so they count
        # only if the token endpoint agrees. HTTP 401 is about the request, and not the token.
        if reply.status != 401 and is_refused():
            return False
        failure = BadConfiguration(
            f"{failure.reason}; the grant may still be alive, so check that the endpoint follows "
            "RFC 7009, or end the grant in the provider's own way and then use --local"
        )
    reason = failure.reason.replace("ms.source.uri", "sluicegate.revocation.uri")
    failure.args = (f"not revoked: {reason}",)
    raise failure
