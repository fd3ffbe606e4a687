"""Bodies and settings as editors and shells save them."""

import json

import pytest
import yaml

from app import create_app
from app.config import load_settings
from tests.proxy.caller import Caller, entry_codes, record_schema, refusal, v3_record
from tests.support.site import pulse

#: Composed and decomposed accents, a no-break space and an emoji, all to be kept as they are.
NOTE = "Caf\u00e9 Zoe\u0308\u00a0\U0001f642"
FORMS = {
    "bom": lambda text: f"\ufeff{text}",
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n") + "\n\n",
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "all at once": lambda text: "\ufeff\r\n" + text.replace("\n", " \r\n\r\n"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("escaped", [False, True])
def test_a_saved_body_stores_what_a_clean_one_does(site, caller, form, escaped):
    topic, value = site.topic(record_schema(note="string")), {"note": NOTE}

    def saved(document):
        return FORMS[form](json.dumps(document, indent=2, ensure_ascii=escaped)).encode()

    assert caller.post(topic, saved(topic.batch(value))).status_code == 200
    assert entry_codes(caller.stream(topic, saved(v3_record(value={"data": value})))) == [200]
    assert topic.values() == [value] * 2


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
def test_a_body_in_another_encoding_is_refused_with_the_one_that_is_needed(site, caller, encoding):
    topic = site.topic(record_schema(note="string"))
    body = json.dumps(topic.batch({"note": "Café"}), ensure_ascii=False).encode(encoding)

    reply = caller.post(topic, body, f"application/json; charset={encoding}")

    assert refusal(reply) == (400, "malformed_json", 400)
    assert "UTF-8" in reply.json["message"]
    assert topic.messages() == []


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_settings_file_means_what_a_clean_one_does(site, kafka, topic, tmp_path, form):
    content = site.gateway_file(auth={"resourceName": "rés_gateway"})
    path = tmp_path / "gateway.yml"
    path.write_bytes(FORMS[form](yaml.safe_dump(content, allow_unicode=True)).encode())
    caller = Caller(site, create_app(load_settings(path, environ={}), kafka).test_client())

    assert caller.post(topic, topic.batch(pulse())).status_code == 401
    assert caller.post(topic, topic.batch(pulse()), aud="rés_gateway").status_code == 200
