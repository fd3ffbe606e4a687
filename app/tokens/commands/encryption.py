"""`token-keygen`, `token-encrypt` and `token-rekey`."""

from pathlib import Path

import click

from app.tokens.commands.common import (
    PATH,
    counted,
    exit_with_most_urgent,
    job_files_argument,
    read_secret,
    running,
    say,
    warn,
)
from app.tokens.errors import BadConfiguration, as_config_error, as_storage_error


@click.command("token-keygen")
@click.argument("key_file", metavar="KEY_FILE", type=PATH)
def keygen(key_file: Path) -> None:
    """Make a key file for encrypt.key.loc. An existing file is never overwritten."""
    with running(key_file), as_storage_error("KEY_FILE"):
        from app.tokens.dil.master_keys import new_key_file_content
        from app.tokens.files import PRIVATE_DIRECTORY, create_file, make_directories

        make_directories(key_file.parent, PRIVATE_DIRECTORY)
        try:
            create_file(key_file, new_key_file_content())
        except FileExistsError:
            raise BadConfiguration("already exists; token-rekey replaces a key in use") from None
        say(key_file, "made a new key; back it up, because the state cannot be read without it")


@click.command("token-encrypt")
@click.argument("job_file", metavar="[JOB.pull]", type=PATH, required=False)
@click.option("--key-file", type=PATH, help="Use this key in place of a job's.")
@click.option("--strong", is_flag=True, help="With --key-file: use the strong encryptor.")
def encrypt(job_file: Path | None, key_file: Path | None, strong: bool) -> None:
    """Make an ENC(..) value from a prompt or standard input, with a job's key and mode."""
    source = job_file or key_file
    if source is None or (job_file and (key_file or strong)):
        raise click.UsageError("Give either JOB.pull, or --key-file and perhaps --strong.")
    with running(source):
        from app.tokens.dil import jasypt
        from app.tokens.dil.jobfile import read_properties
        from app.tokens.dil.master_keys import load_master_keys, read_master_keys

        if job_file:
            properties = read_properties(job_file)
            properties.required("encrypt.key.loc")
            master_keys = load_master_keys(properties)
        else:
            with as_config_error("--key-file"):
                master_keys = read_master_keys(source, strong, max_keys=1)
        master_keys.refuse_guessable()
        warn(source, master_keys.file.warnings if master_keys.file else ())
        with as_config_error("the secret"):
            secret = read_secret("Secret", confirm=True)
            if jasypt.is_encrypted(secret.strip()):
                raise ValueError(
                    "is already an ENC(..) value; token-rekey moves those to a new key"
                )
            click.echo(master_keys.encrypt(secret))


@click.command("token-rekey")
@job_files_argument
def rekey(paths: tuple[Path, ...]) -> None:
    """Make a new key, and move the jobs' state, stores and ENC(..) values to it.

    The old key is kept as KEY_FILE.1. While that file exists, a run makes no new key and only
    finishes the move, so it is safe to interrupt and to repeat.
    """
    with running(paths[0]):
        from app.tokens.dil.jobfile import find_job_files
        from app.tokens.grants.rekey import rekey

        moves = rekey(find_job_files(paths) or list(paths))
        for move in moves:
            path, old = move.key_file.path, move.old_key_path
            key = (
                "a new key" if move.is_new else f"the present key (not a new one, as {old} exists)"
            )
            say(path, f"moved {counted(move.moved, 'job')} to {key}")
            for failure in move.failures:
                click.echo(str(failure), err=True)
            if move.failures:
                say(old, "the old key is still needed; correct the above and run this again")
            else:
                say(old, "the old key can go once consumers have the new one; old backups need it")
            if move.is_new and move.key_file.flaw:
                warn(old, ["this is the only copy of the earlier file, if anything else reads it"])
    exit_with_most_urgent(failure.exit_code for move in moves for failure in move.failures)
