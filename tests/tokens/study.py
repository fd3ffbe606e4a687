"""Helpers for the tests of enrolment and withdrawal."""


def enrol(home, job, name="ana", *options):
    return home.run("token-import", job, *options, input=f"refresh-{name}-0\n")


def revoked(provider):
    return [sent.form["token"] for sent in provider.requests if sent.target == "/revoke"]


def state_files(home):
    return {path for path in home.state.glob("*/*") if path.parent.name != "providers"}


def at(provider):
    """The properties that point a job at this provider."""
    return {
        "ms.source.uri": f"{provider.url}/token",
        "sluicegate.revocation.uri": f"{provider.url}/revoke",
    }
