"""The `token-*` commands. Each imports the job's machinery only when it runs."""

from flask import Blueprint

from app.tokens.commands import encryption, lifecycle, refresh, status

bp = Blueprint("tokens", __name__, cli_group=None)
for command in (
    encryption.keygen,
    encryption.encrypt,
    encryption.rekey,
    lifecycle.authorize,
    lifecycle.import_,
    lifecycle.revoke,
    refresh.refresh,
    refresh.get,
    status.status,
):
    bp.cli.add_command(command)
