"""What `check` says of each schema version, before and after it is registered."""

import json
import re

import pytest
import requests

from app.demo.broker import Broker
from tests.ops.operator import Operator
from tests.support.gateway import Gateway
from tests.support.services import Registry
from tests.support.site import OBSERVATION_KEY, Site


def steps(**fields):
    members = [{"name": name} | member for name, member in fields.items()]
    return {"type": "record", "name": "Steps", "namespace": "study", "fields": members}


INT = {"type": "int"}
FIRST = steps(count=INT)
GROWN = steps(count=INT, note={"type": "string", "default": "é"})
RENAMED = steps(total=INT | {"default": 0, "aliases": ["count"]})


class ConfluentRegistry(Registry):
    """Also has soft-deleted versions, rules and schemas of other formats."""

    def __init__(self):
        super().__init__()
        self.deleted = set()
        #: Members that are added to every version of a subject.
        self.members = {}

    def answer(self, request):
        status, body = super().answer(request)
        hidden = set() if request.query == "deleted=true" else self.deleted
        match request.path:
            case ("subjects", subject, "versions") if status == 200:
                body = [number for number in body if (subject, number) not in hidden]
            case ("subjects", subject, "versions", _) if status == 200:
                if (subject, body["version"]) in hidden:
                    return 404, {"error_code": 40402}
                body |= self.members.get(subject, {})
        return status, body


@pytest.fixture
def site(site):
    with Broker() as broker, ConfluentRegistry() as registry:
        yield Site(broker, registry, site.issuer)


@pytest.fixture
def check(site, tmp_path):
    operator = Operator(tmp_path, site.gateway_file())

    def check(*options):
        result = operator.check(*options)
        parts = ("schemas:", "schema file:")
        said = [line.split(maxsplit=1) for line in result.stdout.splitlines()]
        return result.returncode, [f"{level} {t}" for level, t in said if t.startswith(parts)]

    return check


def register(site, topic, *versions):
    site.registry.register(f"{topic}-key", OBSERVATION_KEY)
    return [site.registry.register(f"{topic}-value", version) for version in versions]


def test_it_says_of_each_version_what_the_gateway_does(site, check, tmp_path):
    ids = {
        "grown": register(site, "grown", FIRST, GROWN),
        "renamed": register(site, "renamed", FIRST, RENAMED),
        "secret": register(site, "secret", FIRST, GROWN),
        "pruned": register(site, "pruned", FIRST, RENAMED),
    }
    rule = {"kind": "TRANSFORM", "mode": "WRITEREAD", "type": "ENCRYPT"}
    site.registry.members["secret-value"] = {"ruleSet": {"domainRules": [rule]}}
    site.registry.deleted.add(("pruned-value", 1))
    model = site.topic(FIRST)
    for name in ids:
        site.broker.create_topic(name)

    status, said = check()

    assert status == 1
    assert [re.sub(r"\): .*", ")", line) for line in said] == [
        "ok schemas: subjects: 10; their versions are latest: 9, mapped: 1, stored as sent: 1, "
        "refused: 3",
        "ok schemas: grown-value: version 1 is mapped to version 2",
        "warning schemas: pruned-value: version 1 is refused (deleted)",
        "ok schemas: renamed-value: version 1 is stored as sent, because in version 2 count is "
        "removed or renamed",
        "problem schemas: secret-value: versions 1, 2 are refused (every post)",
    ]
    assert "a rule of type ENCRYPT" in said[-1]
    with Gateway(tmp_path, site.gateway_file()) as gateway:
        body = json.dumps(model.batch({"count": 1}))
        replies = {
            name: requests.post(f"{gateway.url}/topics/{name}", body, headers=site.headers())
            for name in ids
        }
    assert replies["grown"].json()["value_schema_id"] == ids["grown"][1]
    assert replies["renamed"].json()["value_schema_id"] == ids["renamed"][0]
    assert replies["secret"].status_code == replies["pruned"].status_code == 422


def test_many_topics_take_few_lines_and_every_refusing_one_is_named(site, check):
    for number in range(40):
        register(site, f"t{number:02}", FIRST, GROWN)
    unreadable = {"schema": '{"type": "record"}'}
    site.registry.members = {f"t{number}-value": unreadable for number in range(30, 40)}

    status, (totals, mapped, *refused) = check()

    assert status == 1 and "latest: 70, mapped: 30, stored as sent: 0, refused: 20" in totals
    assert "t07-value and 22 more (see --all): version 1 is mapped" in mapped
    assert len(refused) <= 2 and all(f"t{n}-value" in refused[0] for n in range(30, 40))
    assert "t29-value: version 1 is mapped" in check("--all")[1][1]


def test_subjects_that_are_not_for_the_gateway_are_no_problem(site, check):
    for subject in ("proto-value", "_internal-value", "study.Steps"):
        site.registry.register(subject, FIRST)
        site.registry.members[subject] = {"schemaType": "PROTOBUF"}

    site.broker.create_topic("proto")

    status, (totals, warning) = check()

    assert status == 0 and "subjects: 1;" in totals
    assert warning.startswith("warning schemas: proto-value") and "not an Avro schema" in warning


@pytest.mark.parametrize("proposed", [GROWN, RENAMED])
def test_a_file_gets_the_verdicts_that_it_will_get_once_registered(site, check, tmp_path, proposed):
    for topic in ("a", "b"):
        register(site, topic, steps(count={"type": "long"}), FIRST)
    (tmp_path / "next.avsc").write_text(json.dumps(proposed))

    status, (tried, _, *before) = check("--schema", tmp_path / "next.avsc")
    for topic in ("a", "b"):
        assert len(requests.get(f"{site.registry.url}/subjects/{topic}-value/versions").json()) == 2
        register(site, topic, proposed)

    assert status == 0 and tried.endswith("the next version of a-value, b-value")
    assert before and before == check()[1][1:]


PRETTY = json.dumps(GROWN, indent=2, ensure_ascii=False)


@pytest.mark.parametrize(
    "content",
    [
        f"\r\n{PRETTY}\n\n".replace("\n", "\r\n").encode("utf-8-sig"),
        PRETTY.encode("utf-16"),
        json.dumps({"id": 7, "schema": PRETTY}).encode(),
    ],
    ids=["Notepad", "PowerShell", "a registry's reply"],
)
def test_a_file_is_read_as_people_save_it(site, check, tmp_path, content):
    register(site, "a", FIRST)
    register(site, "b", FIRST)
    (tmp_path / "next.avsc").write_bytes(content)

    status, said = check("--schema", tmp_path / "next.avsc", "--subject", "a")

    assert (status, said[-1]) == (0, "ok schemas: a-value: version 1 is mapped to version 2")


def test_a_type_from_another_file_is_given_as_a_reference(site, check, tmp_path):
    register(site, "a", FIRST)
    gait = {"type": "enum", "name": "study.Gait", "symbols": ["WALK"]}
    (tmp_path / "gait.avsc").write_text(json.dumps(gait))
    (tmp_path / "next.avsc").write_text(json.dumps(steps(count=INT, gait={"type": "Gait"})))

    alone = check("--schema", tmp_path / "next.avsc")
    status, said = check("--schema", tmp_path / "next.avsc", "--reference", tmp_path / "gait.avsc")

    assert alone[0] == 1 and "Gait" in alone[1][0]
    assert status == 0 and said[-1].endswith("gait is not sent and has no default")


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, (), "next.avsc: it cannot be read (No such file"),
        (b"", (), "it is not JSON (line 1"),
        (b'{\n"type": "record",\n}', (), "it is not JSON (line"),
        (PRETTY.encode("cp1252"), (), "it is not UTF-8 text"),
        (b'{"type": "record"}', (), "it is not an Avro schema"),
        (PRETTY.replace("Steps", "Other").encode(), (), "is named study.Other"),
        (PRETTY.encode(), ("--subject", "typo"), "no subject or topic typo"),
    ],
)
def test_a_file_that_cannot_be_tried_is_a_problem(site, check, tmp_path, content, options, cause):
    register(site, "a", FIRST)
    if content is not None:
        (tmp_path / "next.avsc").write_bytes(content)

    status, (said,) = check("--schema", tmp_path / "next.avsc", *options)

    assert status == 1 and said.startswith("problem") and cause in said


def test_a_subject_that_the_registry_serves_but_does_not_list_counts(site, tmp_path):
    class WithAliases(Registry):
        def _list_subjects(self):
            return [name for name in super()._list_subjects() if name.endswith("-key")]

    with Broker() as broker, WithAliases() as registry:
        own = Site(broker, registry, site.issuer)
        own.topic()
        broker.create_topic("bare")
        output = Operator(tmp_path, own.gateway_file()).check().stdout

    assert "all posts get 422: bare\n" in output and "1 of 2 have their schemas" in output
