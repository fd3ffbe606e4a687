"""Settings as people type them, in a word processor or with another country's numbers."""

import pytest

FILE = """\
kafka:
  producer: {bootstrap.servers: "kafka:9092"}
  serialization: {schema.registry.url: "http://sr:8081"}
auth:
  managementPortalUrl: http://mp:8080/mp
"""
LEFT, RIGHT, APOSTROPHE, DASH, WIDE_COLON = "\u201c", "\u201d", "\u2019", "\u2013", "\uff1a"


@pytest.mark.parametrize(
    ("sections", "name"),
    [
        ({"quotas": {"recordsPerMinute": "120.000"}}, "quotas.recordsPerMinute"),
        ({"retries": {"window": "3.600"}}, "retries.window"),
        ({"producer": {"linger.ms": "1.000"}}, "kafka.producer.linger.ms"),
        ({"environ": {"QUOTAS_BYTES_PER_MINUTE": "500.000"}}, "QUOTAS_BYTES_PER_MINUTE"),
        ({"console": {"expect": [{"within": "1.440m"}]}}, "console.expect[0].within"),
    ],
)
def test_a_dot_that_could_mark_thousands_is_refused(refusal, sections, name):
    message = refusal(**sections)

    assert message.startswith(name) and "thousands" in message


@pytest.mark.parametrize("text", ["120,000", "120 000", "120'000", "1.200.000", "1,5", "120k"])
def test_a_number_with_another_separator_is_refused(refusal, text):
    assert "recordsPerMinute must be a plain number" in refusal(quotas={"recordsPerMinute": text})


@pytest.mark.parametrize(
    ("text", "seconds"), [("0.125", 0.125), ("2.5", 2.5), ("2.5000", 2.5), ("1.200e+03", 1200)]
)
def test_a_dot_that_can_only_mark_decimals_is_taken(load, text, seconds):
    assert load(server={"uploadTimeout": text}).server.upload_timeout_s == seconds


@pytest.mark.parametrize(
    ("more", "place"),
    [
        (f"  resourceName: {LEFT}res_gateway{RIGHT}", "auth.resourceName "),
        (f"  issuer: my{DASH}portal", "auth.issuer "),
        ("  issuer: portal\u200b", "auth.issuer "),
        (f"  publicKeyUrls:\n    {DASH} http://keys", "auth.publicKeyUrls "),
        (f"  rules: [{{when: {{scope: {LEFT}a:b{RIGHT}}}, topics: a}}]", "when.scope "),
        (f"  rules: [{{when: {{{LEFT}scope{RIGHT}: a}}, topics: a}}]", "line 6 "),
        (f"  rules: [{{when: {{}}, key: {{id: {LEFT}{{sub}}{RIGHT}}}}}]", "line 6 "),
        (f"  leeway{WIDE_COLON} 5\n  issuer: a", "line 6 "),
        (f"topics:\n  {LEFT}a_*{RIGHT}: {{key: string}}", "topics: line 7 "),
        (f"console:\n  portal:\n    clientSecret: hunter{APOSTROPHE}s", "clientSecret "),
    ],
)
def test_a_word_processors_punctuation_is_refused_by_name(refusal, more, place):
    message = refusal(f"{FILE}{more}\n")

    assert f"{place}has a curly quote" in message and "hunter" not in message


def test_such_punctuation_is_taken_in_a_comment_or_within_straight_quotes(load_text):
    more = f'  issuer: "St Mary{APOSTROPHE}s"  # the {LEFT}main{RIGHT} site {DASH} for now\n'

    assert load_text(FILE + more).auth.issuers == (f"St Mary{APOSTROPHE}s",)


@pytest.mark.parametrize("pattern", ["a_*, b_*", "a_* b_*", "a|b", "^a.*$", "a[12]"])
def test_several_patterns_or_a_regular_expression_in_one_name_are_named(refusal, pattern):
    cause = "must be one topic name, in which * and ? are the only wildcards"

    assert refusal(topics={pattern: {"key": "string"}}) == f"topics: the name {pattern!r} {cause}"
    assert cause in refusal(auth={"rules": [{"when": {}, "topics": [pattern]}]})
    assert cause in refusal(console={"expect": [{"topic": pattern, "within": "1d"}]})
