"""The token job at scale: `python -m benchmarks.tokens`. Exits with 1 if a limit is missed.

Every figure is of the real command in a process of its own, against a provider on loopback whose
refresh tokens work once.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.tokens.dil import jasypt
from app.tokens.dil.master_keys import new_key_file_content
from app.tokens.grants.exchange import RunControl
from app.tokens.grants.refresh import RefreshOptions, refresh_job
from tests.tokens import provider as test_provider

# The tests' helpers have no type annotations.
endpoints: Any = test_provider

_PROVIDER_DELAY_S = 0.25
_MAX_TIME_RATIO = 0.25
_MAX_CPU_RATIO = 15
_MAX_MIB = 150

_TEMPLATE = """\
ms.source.uri={url}/token
sluicegate.authorization.uri={url}/auth
sluicegate.revocation.uri={url}/revoke
ms.http.request.method=POST
ms.http.request.headers={{"Content-Type": "application/x-www-form-urlencoded"}}
ms.parameters=[ \\
  {{"name": "grant_type", "value": "refresh_token"}}, \\
  {{"name": "client_id", "value": "my-study"}}, \\
  {{"name": "client_secret", "value": "{secret}"}}, \\
  {{"name": "refresh_token", "value": "${{first}}"}}]
encrypt.key.loc=../master.key
ms.encryption.fields=["access_token"]
data.publisher.final.dir=../store
data.publisher.replace.final.dir=true
writer.file.pathType=tablename
extract.table.name=${{participant}}
"""


@dataclass(frozen=True, slots=True)
class Usage:
    wall_s: float
    cpu_s: float
    peak_mib: float


@dataclass(slots=True)
class Study:
    directory: Path
    jobs: list[Path]
    accounts: Any
    delay_s: float = 0


@contextmanager
def enrolled(count: int, key: str) -> Iterator[Study]:
    """Enrol participants one at a time. Each has a job file that includes one template."""
    names = [f"p{number:05}" for number in range(count)]
    with tempfile.TemporaryDirectory() as scratch, closing(endpoints.Provider()) as provider:
        directory = Path(scratch, "jobs")
        study = Study(
            directory, [directory / f"{name}.pull" for name in names], endpoints.Accounts(*names)
        )

        def answer(request: object) -> object:
            time.sleep(study.delay_s)
            return study.accounts(request) | {"expires_in": 86400}

        provider.answers(answer)
        directory.mkdir()
        Path(scratch, "master.key").write_text(key)
        secret = jasypt.encrypt("client-secret", key, strong=False)
        (directory / "template.inc").write_text(_TEMPLATE.format(url=provider.url, secret=secret))
        control = RunControl()
        for name, job in zip(names, study.jobs, strict=True):
            # A token of its own in each job is the dearer case, since it must be decrypted.
            first = jasypt.encrypt(f"refresh-{name}-0", key, strong=False)
            job.write_text(f"participant={name}\nfirst={first}\ninclude=template.inc\n")
            refresh_job(job, RefreshOptions(), control)
        yield study
        if study.accounts.lost:
            raise RuntimeError("a grant was lost")


def token_refresh(*arguments: str | Path, expected: str) -> Usage:
    # This starts faster than `flask`, which makes the ratio to one job harder to meet.
    sluicegate = [sys.executable, "-c", "from app.cli import main; main()"]
    command = [*sluicegate, "token-refresh", *map(str, arguments)]
    started_s = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        summary = process.stdout.read().splitlines()[-1]
        usage = os.wait4(process.pid, 0)[2]
    if not summary.endswith(f"s: {expected}"):
        raise RuntimeError(f"expected {expected}, but the run ended with: {summary}")
    cpu_s = usage.ru_utime + usage.ru_stime
    return Usage(time.monotonic() - started_s, cpu_s, usage.ru_maxrss / 1024)


def due_jobs(count: int, key: str) -> bool:
    with enrolled(count, key) as study:
        study.delay_s = _PROVIDER_DELAY_S
        together_s = token_refresh(study.directory, "--force", expected=f"{count} refreshed").wall_s
        # One by one runs in this process, so that it pays for no start-up at all.
        control, started_s = RunControl(), time.monotonic()
        for job in study.jobs:
            refresh_job(job, RefreshOptions(force=True), control)
        one_by_one_s = time.monotonic() - started_s
    ratio = together_s / one_by_one_s
    print(
        f"| {count:,} due jobs, a provider that takes {_PROVIDER_DELAY_S * 1000:.0f} ms "
        f"| {together_s:.1f} s | {one_by_one_s:.1f} s one by one | {ratio:.2f} |"
    )
    return ratio < _MAX_TIME_RATIO


def fresh_jobs(count: int, key: str, rounds: int) -> bool:
    with enrolled(count, key) as study:
        pairs = [
            (
                token_refresh(study.jobs[0], expected="1 fresh"),
                token_refresh(study.directory, expected=f"{count} fresh"),
            )
            for _ in range(rounds)
        ]
    one_s, all_s = (statistics.median(pair[side].cpu_s for pair in pairs) for side in (0, 1))
    ratio = statistics.median(every.cpu_s / one.cpu_s for one, every in pairs)
    peak_mib = max(every.peak_mib for _, every in pairs)
    print(
        f"| {count:,} jobs, none due | {all_s:.2f} s of CPU, {peak_mib:.0f} MiB "
        f"| {one_s:.2f} s of CPU for one job | {ratio:.1f} |"
    )
    return ratio <= _MAX_CPU_RATIO and peak_mib <= _MAX_MIB


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--due", type=int, default=200, help="the number of due jobs; 0 skips")
    parser.add_argument("--fresh", type=int, default=2000, help="the number of fresh jobs; 0 skips")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    key = new_key_file_content().decode().strip()
    print("| Load | One run | Beside | Ratio |\n|---|---|---|---|")
    results = [
        not options.due or due_jobs(options.due, key),
        not options.fresh or fresh_jobs(options.fresh, key, options.rounds),
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
