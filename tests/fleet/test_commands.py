"""`sluicegate block`, on the mock cluster."""

import json
import time
from datetime import datetime

import pytest
import yaml
from click.testing import CliRunner

from app.cli import main
from app.demo.broker import Broker
from tests.support.gateway import gateway_file


@pytest.fixture
def block(tmp_path):
    def block(command, *options):
        words = ["block", command, str(tmp_path / "gateway.yml"), *options]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    with Broker() as broker:
        content = gateway_file(broker.bootstrap, "http://127.0.0.1:1", "http://127.0.0.1:1")
        (tmp_path / "gateway.yml").write_text(yaml.safe_dump(content))
        yield block


def rows(block, *options):
    return [json.loads(line) for line in block("list", "--json", *options).stdout.splitlines()]


def test_a_block_is_added_listed_and_removed(block):
    assert block("list").stderr == "Blocks: 0.\n"
    assert block("add", "--user", "ana", "--reason", "Withdrew", "--by", "Pat").exit_code == 0
    assert block("add", "--source", "ana", "--reason", "Broken").exit_code == 0
    assert [(row["kind"], row["id"], row["reason"]) for row in rows(block)] == [
        ("user", "ana", "Withdrew"),
        ("source", "ana", "Broken"),
    ]
    assert block("list", "--user", "ana").stdout.endswith('Z  user "ana": Withdrew (by Pat)\n')
    assert block("remove", "--user", "ana").exit_code == 0
    assert [row["kind"] for row in rows(block)] == ["source"]
    missed = block("remove", "--source", "Ana")
    assert missed.exit_code == 1 and "no block on this source" in missed.stderr


def test_ids_and_reasons_stay_text(block):
    id_, reason = ' a:"é"\n\x1b[2J', "first\nsecond \x1b[31m"
    added = block("add", "--user", id_, "--reason", reason)
    assert [(row["id"], row["reason"]) for row in rows(block)] == [(id_, reason)]
    for output in (added.stdout, block("list").stdout):
        assert output.removesuffix("\n").isprintable()


def test_a_login_after_issued_before_now_is_not_before_the_cutoff(block):
    stolen_iat = int(time.time())
    assert block("add", "--user", "ana", "--reason", "Stolen", "--issued-before").exit_code == 0
    next_iat = int(time.time())
    (row,) = rows(block)
    assert stolen_iat < datetime.fromisoformat(row["issued_before"]).timestamp() <= next_iat


def test_a_block_is_widened_but_never_narrowed_by_another(block):
    add = ["add", "--user", "ana", "--reason", "Why"]
    assert block(*add, "--issued-before", "2020-03-01T14:30+01:00").exit_code == 0
    assert rows(block)[0]["issued_before"] == "2020-03-01T13:30:00Z"
    assert block(*add).exit_code == 0
    narrowed = block(*add, "--issued-before", "now")
    assert narrowed.exit_code == 1 and "Remove it first" in narrowed.stderr
    assert [row["issued_before"] for row in rows(block)] == [None]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ([], "exactly one of"),
        (["--user", "a", "--source", "b"], "exactly one of"),
        (["--user", "a", "--user", "b"], "give it once"),
        (["--user", " "], "1 to 1000 characters"),
        (["--user", "\udcff"], "not UTF-8"),
        (["--user", "a", "--issued-before", "2020-03-01T14:30"], "with its zone"),
        (["--user", "a", "--issued-before", "yesterday"], "with its zone"),
        (["--user", "a", "--issued-before", "2999-01-01T00:00Z"], "in the past"),
    ],
)
def test_bad_input_is_named_and_blocks_nobody(block, options, said):
    result = block("add", "--reason", "Why", *options)
    assert result.exit_code == 2 and said in result.stderr
    assert rows(block) == []


@pytest.mark.parametrize(
    ("options", "note"),
    [
        (["--source", "watch"], "most of that phone's other topics are not sent either"),
        (["--user", "ana", "--issued-before", "now"], "ManagementPortal cannot revoke one"),
    ],
)
def test_a_block_that_does_more_or_less_than_it_seems_to_says_so(block, options, note):
    assert note in block("add", *options, "--reason", "why").stderr
    assert note not in block("add", "--user", "ben", "--reason", "why").stderr
