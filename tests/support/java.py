"""Fetch Java libraries through Maven, and run single-file Java programs against them."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from tests.support.tools import built_once, cache_directory, locked, require

# These JVMs are short-lived and share few cores: start-up time matters, peak speed does not.
LIGHT_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")

_DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"
_DOWNLOAD_TIMEOUT_S = 900
_RUN_TIMEOUT_S = 300

_POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>sluicegate</groupId><artifactId>classpath</artifactId><version>0</version>
  <dependencies>{}</dependencies>
</project>"""
_DEPENDENCY = (
    "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
)


class JavaError(RuntimeError):
    """Maven, the compiler or a Java program failed. The message holds its output."""


def classpath(*coordinates: str) -> str:
    """Return the jars of each "group:artifact:version" and of all that they depend on."""
    require("java")
    remembered = cache_directory("classpaths") / _digest(*coordinates)
    if remembered.exists():
        jars = remembered.read_text()
        if all(Path(jar).exists() for jar in jars.split(os.pathsep)):
            return jars

    dependencies = "".join(_DEPENDENCY.format(*each.split(":")) for each in coordinates)
    with tempfile.TemporaryDirectory(dir=remembered.parent) as scratch:
        pom, output = Path(scratch, "pom.xml"), Path(scratch, "classpath")
        pom.write_text(_POM.format(dependencies))
        _maven("build-classpath", f"--file={pom}", f"-Dmdep.outputFile={output}")
        output.replace(remembered)
    return remembered.read_text()


def download(coordinates: str, directory: Path) -> None:
    """Copy the one file "group:artifact:version:type:classifier" into the directory."""
    _maven("copy", f"-Dartifact={coordinates}", f"-DoutputDirectory={directory}")


def run_java(source_file: Path | str, classpath: str, *args: str, stdin: str | None = None) -> str:
    """Run the class that the file is named after, and return its standard output."""
    source = Path(source_file)
    jars = os.pathsep.join([str(_compiled(source, classpath)), classpath])
    # Java 17 takes its encodings from the locale, and later versions do so for the console.
    utf8 = [f"-D{stream}.encoding=UTF-8" for stream in ("file", "stdout", "stderr")]
    return run_tool(
        [require("java"), *LIGHT_JVM, *utf8, "-cp", jars, source.stem, *args], stdin=stdin
    )


def run_tool(
    command: list[str], *, stdin: str | None = None, timeout_s: float = _RUN_TIMEOUT_S
) -> str:
    """Run one of Java's tools to its end, and return its standard output."""
    result = subprocess.run(
        command,
        input=stdin or "",
        capture_output=True,
        encoding="utf-8",
        timeout=timeout_s,
        check=False,
    )
    if result.returncode != 0:
        raise JavaError(
            f"{Path(command[0]).name} exited with {result.returncode}:\n"
            f"{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
        )
    return result.stdout


def _maven(goal: str, *options: str) -> None:
    command = [require("mvn"), "--batch-mode", "--quiet", f"{_DEPENDENCY_PLUGIN}:{goal}", *options]
    # Maven 3 does not guard its local repository against a second Maven.
    with locked("maven"):
        run_tool(command, timeout_s=_DOWNLOAD_TIMEOUT_S)


def _compiled(source: Path, classpath: str) -> Path:
    """Compile once for each text of the source, as that takes longer than most runs."""
    javac = require("javac")
    key = _digest(source.read_text("utf-8"), classpath, os.path.realpath(javac))

    def compile_into(classes: Path) -> None:
        options = ["-proc:none", "-encoding", "UTF-8", "-cp", classpath, "-d", str(classes)]
        run_tool([javac, *(f"-J{flag}" for flag in LIGHT_JVM), *options, str(source)])

    return built_once(f"{source.stem}-{key}", compile_into)


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]
