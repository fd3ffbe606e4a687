"""Whether every RADAR schema stays on the compiled path as real clients send it, and its cost."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from app.auth import Verifier
from app.config import Settings, load_settings
from app.pool import pool_config
from app.publish.model import Outcome, Submission
from app.publish.sources.json_batch import decode_json_batch
from app.publish.sources.record_set import decode_record_set
from app.services import build_pipeline
from benchmarks.report import table
from tests.support import radar
from tests.support.samples import Sampler, record_set, standard_bytes
from tests.support.site import Site, Topic, key
from workers.pool.launcher import Pool

_RECORDS = 200
_NON_FINITE = re.compile(r'"(NaN|-?Infinity)"')


def _java(batch: dict[str, Any]) -> str:
    return json.dumps(batch, separators=(",", ":")).replace('"value":', '"value":\n')


def _ios(batch: dict[str, Any]) -> str:
    bare = {"NaN": "nan", "Infinity": "inf", "-Infinity": "-inf"}
    return _NON_FINITE.sub(lambda found: bare[found[1]], json.dumps(batch, ensure_ascii=False))


def _questionnaire(batch: dict[str, Any]) -> str:
    # Only inside a nullable union can its null for a NaN be stored at all.
    text = json.dumps(batch, ensure_ascii=False, separators=(",", ":"))
    return re.sub(r'(?<!"value":)(\{"(?:float|double)":)"NaN"', r"\1null", text)


_WRITERS: dict[str, Callable[[dict[str, Any]], str]] = {
    "radar-commons, JSON": _java,
    "iOS": _ios,
    "Questionnaire": _questionnaire,
}
_BINARY = "radar-commons, RecordSet"
_WAYS = ("Latest schema", "Older version", "Borrowed id")


class Post(NamedTuple):
    body: bytes
    binary: bool


class Case(NamedTuple):
    name: str
    #: By way of naming the schema.
    topics: dict[str, Topic]


def register_cases(site: Site) -> list[Case]:
    cases = []
    for name, schema in radar.record_schemas().items():
        latest, older = site.topic(schema), site.topic(schema)
        added = {"name": "addedLater", "type": ["null", "float"], "default": None}
        newer = schema | {"fields": [*schema["fields"], added]}
        site.registry.register(f"{older.name}-value", newer)
        lent = site.registry.register("lender-value", schema | {"name": f"{schema['name']}Lent"})
        borrower = replace(latest, value_id=lent)
        cases.append(Case(name, dict(zip(_WAYS, (latest, older, borrower), strict=True))))
    return cases


def _posts(topic: Topic, way: str, *, extreme: bool) -> Iterator[tuple[str, Post]]:
    sampler = Sampler(topic.value_schema, 1, extreme=extreme)
    values = [sampler.sample()[0] for _ in range(20 if extreme else _RECORDS)]
    for client, write in _WRITERS.items():
        yield client, Post(write(topic.batch(*values, key=key())).encode(), binary=False)
    if way != "Borrowed id":
        encodings = [standard_bytes(topic.value_schema, value) for value in values]
        yield _BINARY, Post(record_set(encodings), binary=True)


class Survey:
    """Runs every check of a post, in this process."""

    def __init__(self, site: Site, settings: Settings, pool: Pool) -> None:
        self._pipeline = build_pipeline(settings, pool.client())
        self._sender = Verifier(settings.auth).verify(site.issuer.token())

    def _check(self, topic: Topic, post: Post) -> Outcome:
        decode = decode_record_set if post.binary else decode_json_batch
        submission = Submission(topic.name, self._sender, dry_run=True)
        prepared = self._pipeline.prepare(submission, partial(decode, post.body, None, _RECORDS))
        outcome = self._pipeline.deliver(prepared)
        if outcome.refusal:
            raise RuntimeError(outcome.refusal.message)
        return outcome

    def compiled(self, cases: list[Case]) -> dict[tuple[str, str], int]:
        """For each client and way, the schemas of which no record took the general path."""
        counts: dict[tuple[str, str], int] = {}
        for case in cases:
            for way, topic in case.topics.items():
                for client, post in _posts(topic, way, extreme=True):
                    stayed = not self._check(topic, post).stats.general
                    counts[client, way] = counts.get((client, way), 0) + stayed
        return counts

    def costs(self, cases: list[Case]) -> dict[str, list[tuple[float, float, str]]]:
        """For JSON and binary: ns per byte and µs per record of each schema, slowest first."""
        work = [
            (client, case.name, case.topics[_WAYS[0]], post)
            for case in cases
            for client, post in _posts(case.topics[_WAYS[0]], _WAYS[0], extreme=False)
            if client.startswith("radar-commons")
        ]
        # The least of several passes, so that a slow moment of the machine marks no schema.
        passes = [[self._cpu_ns(topic, post) for *_, topic, post in work] for _ in range(15)]
        costs: dict[str, list[tuple[float, float, str]]] = {}
        for (client, name, _, post), cpu_ns in zip(work, map(min, *passes), strict=True):
            cost = cpu_ns / len(post.body), cpu_ns / _RECORDS / 1000, name.rpartition(".")[2]
            costs.setdefault(client, []).append(cost)
        return {client: sorted(each, reverse=True) for client, each in costs.items()}

    def _cpu_ns(self, topic: Topic, post: Post) -> int:
        self._check(topic, post)
        began = time.thread_time_ns()
        self._check(topic, post)
        return time.thread_time_ns() - began


@contextmanager
def surveyed(site: Site, directory: Path) -> Iterator[tuple[Survey, list[Case]]]:
    cases = register_cases(site)
    (directory / "survey.yml").write_text(yaml.safe_dump(site.gateway_file()))
    settings = load_settings(directory / "survey.yml", environ={})
    with closing(Pool(pool_config(settings))) as pool:
        yield Survey(site, settings, pool), cases


def coverage_report(survey: Survey, cases: list[Case]) -> str:
    counts = survey.compiled(cases)
    rows = [[c, *(counts.get((c, way), "") for way in _WAYS)] for c in (*_WRITERS, _BINARY)]
    tables = [table([f"Compiled, of {len(cases)} schemas", *_WAYS], rows)]
    for client, costs in survey.costs(cases).items():
        per_byte, per_record, _ = costs[len(costs) // 2]
        shown = [*costs[:5], (per_byte, per_record, "The median schema")]
        slowest = [[name, f"{ns:.1f}", f"{us:.2f}"] for ns, us, name in shown]
        tables.append(table([client, "ns per byte", "µs per record"], slowest))
    return "\n\n".join(tables)
