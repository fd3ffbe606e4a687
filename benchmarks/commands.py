"""What each command costs before it begins its work: `python -m benchmarks.commands`."""

import resource
import statistics
import subprocess
import sys

import click

from app import cli
from benchmarks import report

#: No command can start more quickly than its framework.
_YARDSTICK = ("-c", "import flask")


def _cpu_ms(arguments: tuple[str, ...]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


@click.command()
@click.option("--rounds", default=9, show_default=True, type=click.IntRange(1, 100))
def main(rounds: int) -> None:
    """Time each command's --help, which loads the command, beside the import of Flask."""
    rows = []
    for name in sorted(cli.main.commands):
        command = ("-m", "app", name, "--help")
        pairs = [(_cpu_ms(command), _cpu_ms(_YARDSTICK)) for _ in range(rounds)]
        cpu_ms = statistics.median(own for own, _ in pairs)
        ratio = statistics.median(own / other for own, other in pairs)
        rows.append([name, f"{cpu_ms:.0f}", f"{ratio:.1f}"])
    print(report.machine(), end="\n\n")
    print(report.table(["Command", "CPU ms", "Divided by the import of Flask"], rows))


if __name__ == "__main__":
    main()
