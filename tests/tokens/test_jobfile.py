"""The syntax of job files, and what bad ones are told."""

import os
import re

import pytest

from app.tokens.dil.jobfile import MAX_CHARACTERS, read_properties
from app.tokens.errors import BadConfiguration
from tests.tokens.home import BAD_CONFIGURATION, column, derived, enc, parameters, refreshing


@pytest.fixture
def read(home):
    def read(text, **others):
        for name, content in others.items():
            (home.path / name).write_text(content)
        (home.path / "a.pull").write_text(text, encoding="utf-8")
        return read_properties(home.path / "a.pull")

    return read


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("k=v", "v"),
        ("  k : v  ", "v"),
        ("k\tv w", "v w"),
        ("k==v", "=v"),
        ("# k=no\n! k=no\nk=v#kept", "v#kept"),
        ('k=["a # b"]\nunused=c # d', '["a # b"]'),
        ("k=a\\\n\n  # skipped\n    b\\  \n c", "abc"),
        ("k=a\\\\\nother=b", "a\\"),
        ("# comment\\\nk=v", "v"),
        (r"k=\t\n\u00e9\\\,\d\"x", '\t\né\\,d"x'),
        (r"k=\uD83D\uDD11 密码", "🔑 密码"),
        ("k=a\u2028b\x85c", "a\u2028b\x85c"),
        ("k=a, b", "a, b"),
        ("k=${a}!\na=${b}, c\nb=b", "b, c!"),
        ("k=$${x} $5 ${", "${x} $5 ${"),
        ("k=v\nunused=${nothing}${unused}", "v"),
        ("k=   ", ""),
    ],
)
def test_syntax(read, text, value):
    assert read(text).text("k") == value


def test_the_environment_is_read_as_plain_text(read, monkeypatch):
    monkeypatch.setenv("PLAIN", r"a\t${k}")
    assert read("k=${env:PLAIN}").text("k") == r"a\t${k}"


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ('k=["a", "b"]', False),
        (r'k=["a\, b"]', False),
        ('k=["a, b"]', True),
        (r'k=["a\\\\b", "c"]', True),
        ("k=a, b", True),
    ],
)
def test_a_warning_says_when_dil_would_have_changed_a_string(read, text, warns):
    properties = read(text)
    properties.text("k")
    assert bool(properties.warnings) == warns


def test_a_hash_in_a_password_is_kept_with_a_warning(read):
    properties = read("source.conn.password=we are #1")
    assert properties.text("source.conn.password") == "we are #1"
    assert "starts no comment" in properties.warnings[0]


def test_includes_and_defaults(read, home):
    (home.path / "site.properties").write_text("a=default\nb=default\nc=default\nd=${a}")
    properties = read("name=more\ninclude=${name}\na=own\nc=", more="e=included")
    assert [properties.text(key) for key in "abcde"] == ["own", "default", "", "own", "included"]


def test_defaults_come_from_ancestors_up_to_the_job_root_nearest_first(home, monkeypatch):
    inner = home.path / "jobs" / "team"
    inner.mkdir(parents=True)
    (home.path / "outside.properties").write_text("c=outside")
    (inner.parent / "root.properties").write_text("a=root\nb=root")
    (inner / "team.properties").write_text("a=team")
    (inner / "a.pull").write_text("")
    assert read_properties(inner / "a.pull").text("b") == ""

    monkeypatch.setenv("SLUICEGATE_JOB_ROOT", str(inner.parent))
    assert [read_properties(inner / "a.pull").text(key) for key in "abc"] == ["team", "root", ""]
    (inner / "second.properties").write_text("")
    with pytest.raises(BadConfiguration, match="more than one file of defaults"):
        read_properties(inner / "a.pull")


DOUBLING = "".join(f"a{n}=${{a{n + 1}}}${{a{n + 1}}}\n" for n in range(30))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.b=1\n\na.b=2", "line 3: a.b is already set on line 1"),
        ('k=[\n{"name": 1},\n{"name": 2}]', "end the line before each with"),
        ("k=[1, \\\n", "line 1: the file ends inside a continued line"),
        ("\nk=C:\\users", "line 2: .* four hexadecimal digits"),
        (r"k=\uD83D", "surrogate"),
        ("k=v # why", "k: the # on line 1 starts no comment"),
        ("k=${a}/b\na=v\t#why", "k: the # on line 2 starts no comment"),
        ("K=v", "k: is spelt 'K' on line 1"),
        ("\xa0k=v", r"is spelt '\\xa0k'"),
        ("k=${a}\na=${k}", "refers to itself"),
        ("k=${nothing}", r"\$\{nothing\} names no property"),
        ('k=[{"value": "pa${ss"}]', r"\$\{\.\.\} names no property"),
        ("k=${env:SLUICEGATE_UNSET}", "SLUICEGATE_UNSET is unset"),
        ("k=${sys:user.home}", "not supported"),
        ("include=a.pull", "includes itself"),
        ("include=b", "includes itself"),
        ("include=absent", "absent: cannot be read"),
        ("include=" + "empty," * 100, "at most 32 files"),
        ("include=,\n" * 100, "at most 32 include lines"),
        pytest.param(f"k=${{a0}}\n{DOUBLING}a30=x", "expands to more than", id="doubling"),
        pytest.param(
            "k=${a0}\n" + "".join(f"a{n}=${{a{n + 1}}}\n" for n in range(5000)),
            "nested deeper",
            id="chain",
        ),
        pytest.param("k=" + "x" * MAX_CHARACTERS, "is longer than", id="size"),
    ],
)
def test_bad_syntax(read, text, cause):
    with pytest.raises(BadConfiguration, match=cause):
        read(text, b="include=a.pull", empty="").text("k")


def test_a_billion_references_to_nothing_are_expanded_once_each(read):
    assert read(f"k=${{a0}}v\n{DOUBLING}a30=").text("k") == "v"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", " \t\n\n"),
        lambda text: text.replace("\n", "\n    ").rstrip(),
        lambda text: text.replace("=POST", "=post").replace("=true", "=TRUE"),
    ],
)
def test_a_job_works_however_it_was_saved(home, provider, save):
    job = home.sample("google-refresh-token")
    home.refresh(job)
    job.write_bytes(save(job.read_text()).encode())
    assert home.refresh(job, "--force").stderr == ""
    assert provider.requests[1].body == provider.requests[0].body


def test_a_job_that_is_not_a_text_file_is_named(home):
    job = home.job()
    text = job.read_text()
    for encoding in ("utf-16", "utf-16-le"):
        job.write_text(text, encoding=encoding)
        assert "UTF-8" in home.fails(BAD_CONFIGURATION, job)
    os.mkfifo(home.path / "pipe")
    assert "not a regular file" in home.fails(BAD_CONFIGURATION, home.path / "pipe")
    assert "No such file" in home.fails(BAD_CONFIGURATION, home.path / "absent.pull")
    assert "HOCON" in home.fails(BAD_CONFIGURATION, home.path / "job.conf")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("source.class", "com.linkedin.cdi.source.SftpSource", "must be"),
        ("ms.source.uri", None, "is required"),
        ("ms.source.uri", "127.0.0.1/token?s=hush", "https://"),
        ("ms.source.uri", "https://127.0.0.1:port/?s=hush", "not a valid URL"),
        ("ms.source.uri", "https://me:hush@127.0.0.1/", "user name"),
        ("ms.source.uri", "https://127.0.0.1/{{tenant}}", "{{tenant}} names nothing"),
        ("ms.http.request.method", "PATCH", "must be POST or"),
        ("ms.http.request.headers", {"X-Key": "hush\r\nX-Evil: 1"}, "one line"),
        ("ms.http.request.headers", {"X-Key": ["hush"]}, "Expected `str`"),
        ("ms.parameters", "[{name: 'hush'}]", "not strict JSON"),
        pytest.param("ms.parameters", "[" * 200_000, "nested deeper", id="unclosed"),
        ("ms.parameters", "[" * 40 + "]" * 40, "nested deeper"),
        ("ms.parameters", [{"value": "hush"}], "missing required field `name`"),
        ("ms.parameters", [{"name": "a", "type": "watermark"}], "a: the type must be"),
        ("ms.parameters", [{"name": "a", "type": "jsonarray", "value": []}], "only a JSON body"),
        ("ms.parameters", parameters(a="ENC(hush!)"), "not base64"),
        ("ms.parameters", parameters(a="ENC(aHVzaA==)"), "cut short"),
        ("ms.parameters", parameters(a=enc("hush") + " "), "exactly ENC(..)"),
        ("ms.parameters", parameters(a="{{b}}" * 9000, b="x" * 9000), "expand past"),
        ("ms.parameters", parameters(grant_type="refresh_token", t="hush"), "no refresh_token"),
        ("ms.authentication", {"method": "basic"}, "`encryption`"),
        ("ms.authentication", {"method": "hush", "encryption": "none"}, "method must be"),
        ("ms.ssl", {"socketTimeoutSeconds": 0}, "socketTimeoutSeconds"),
        ("ms.http.statuses", {"warning": [200]}, "no success status"),
        ("ms.source.data.character.set", "hex", "not a known encoding"),
        ("ms.output.schema", [column("access_token", "fixed")], "access_token: the type must"),
        ("ms.output.schema", [column("access_token")] * 2, "defined twice"),
        ("ms.output.schema", [column("acess_token")], "no column for the access token"),
        ("ms.output.schema", [column("kind", "enum", symbols=["a b"])], "not a valid Avro"),
        ("ms.derived.fields", [derived("a", "regexp", "b", format="(")], "regular expression"),
        ("ms.derived.fields", [derived("a", "epoc", "P1D", timezone="../x")], "time zone"),
        ("ms.derived.fields", [derived("a", "epoc", "b", format="GG")], "letter G"),
        ("ms.derived.fields", [derived("a", "string", "{{b}}")], "names nothing"),
        ("ms.secondary.input", [{"path": "x", "fields": ["a"]}], "category"),
        ("extract.table.name", "../up", "plain file name"),
        ("extract.table.name", "a/b", "plain file name"),
        ("extract.namespace", "a..b", "Avro name"),
        ("writer.file.path", "a/../..", "must stay under"),
        ("writer.file.name", "../a.avro", "plain file name"),
        ("writer.file.permissions", "rw-", "octal"),
        ("writer.dir.permissions", "600", "at least 700"),
        ("writer.group.name", "no-such-group", "no group"),
        ("data.publisher.final.dir", "hdfs://cluster/store", "local file system"),
        ("data.publisher.final.dir", '"/store"', "quotes"),
        ("encrypt.key.loc", "absent.key", "No such file"),
        ("encrypt.key.fs.uri", "hdfs://cluster", "local file system"),
        ("encrypt.use.strong.encryptor", "yes", "true or false"),
        ("sluicegate.state.dir", "store/api/state", "apart from"),
        ("sluicegate.lifetime.seconds", "1h", "whole number"),
        ("sluicegate.lifetme.seconds", "60", "not a property"),
    ],
)
def test_a_bad_property_is_named_before_any_request(home, provider, key, value, cause):
    line = home.fails(BAD_CONFIGURATION, home.job({key: value}))
    assert line.startswith(f"bad configuration: {key}")
    assert cause in line
    assert "hush" not in line
    assert provider.requests == []


@pytest.mark.parametrize(
    "change", [{"ms.encryption.fields": ["access_token"]}, refreshing(enc("hush"))]
)
def test_encrypting_or_decrypting_without_a_key_fails_before_any_request(home, provider, change):
    job = home.job(change | {"encrypt.key.loc": None})
    assert "needs encrypt.key.loc" in home.fails(BAD_CONFIGURATION, job)
    assert provider.requests == []


@pytest.mark.parametrize(
    ("job", "template", "cause"),
    [
        ("include=t\na.b=2", "\n\n\na.b=1", "^line 2: a.b is already set on line 4 of /.*/t$"),
        ("a.b=2\ninclude=t", "\na.b=1", "/t: line 2: a.b is already set on line 1 of the job file"),
        ("include=t", "\nK=v", "is spelt 'K' on line 2 of /.*/t;"),
        ("include=t", "\nk=v # why", "the # on line 2 of /.*/t starts"),
    ],
)
def test_a_line_number_in_a_template_comes_with_its_file(read, job, template, cause):
    with pytest.raises(BadConfiguration) as failure:
        read(job, t=template).text("k")
    assert re.search(cause, failure.value.reason)
