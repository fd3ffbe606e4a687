"""`sluicegate digest`, with a web hook and a mail server on loopback."""

import email
import email.policy
import socketserver
import threading

import pytest
import yaml
from flask import request

from app.demo.service import Service
from tests.ops.operator import Operator
from tests.support.daemon import unused_port
from tests.support.gateway import ROOT

HOSTILE = "<!channel> @everyone [x](http://evil.example) *b*\r\nBcc: a@b"


class Hook(Service):
    def __init__(self):
        super().__init__()
        self.messages = []
        self.app.post("/<name>")(self._receive)

    def address(self, name):
        return f"{self.url.replace('http', 'json')}/{name}"

    def _receive(self, name):
        self.messages.append((name, request.json["title"], request.json["message"]))
        return "", 500 if name == "broken" else 200


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                mail = b"".join(iter(self.rfile.readline, b".\r\n"))
                self.server.mails.append(
                    email.message_from_bytes(mail, policy=email.policy.default)
                )
            self.wfile.write(b"250 ok\r\n")


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook


@pytest.fixture
def study(study, portal):
    study.console = {"url": "https://radar.example.org/console"}
    portal.enrol("ana", "phone-ana")
    portal.enrol("ben", "phone-ben")
    portal.enrol("gone", status="DISCONTINUED")
    portal.enrol(HOSTILE, project="sleep study")
    portal.add_project("empty")
    study.daily("ana", days=range(5, 10))
    study.daily("ben")
    study.publish()
    return study


def test_each_project_gets_its_counts_and_a_link_and_no_ids(study, hook):
    study.console["notify"] = [
        {"project": "radar", "url": hook.address("radar")},
        {"url": hook.address("operator")},
    ]

    result = study.operator().run("digest")

    link = "The list: https://radar.example.org/console/project?project="
    radar = "radar: 1 of 2 participants to call", f"Stopped: 1\n\n{link}radar"
    sleep = "sleep study: 1 of 1 participant to call", f"Never sent: 1\n\n{link}sleep+study"
    assert hook.messages == [("radar", *radar), ("operator", *radar), ("operator", *sleep)]
    assert result.exit_code == 0 and hook.url[7:] not in result.output


def test_ids_are_sent_by_mail_on_request_and_stay_text(study):
    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        server.mails = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"mailto://127.0.0.1:{server.server_address[1]}?from=a@example.org&to=b@example.org"
        study.console["notify"] = [{"url": url, "ids": True}]
        result = study.operator().run("digest")
        server.shutdown()

    assert result.exit_code == 0, result.output
    radar, sleep = (mail.get_body(("plain",)).get_content() for mail in server.mails)
    assert "ana - Stopped: ANDROID PHONE: steps: Last measured 5 days ago" in radar
    (line,) = [line for line in sleep.splitlines() if "everyone" in line]
    assert not set(line) & set("<>@[]*/!") and "evil.example" not in line and "Bcc" in line


def test_a_dry_run_prints_and_sends_nothing(study, hook):
    assert "radar: 1 of 2" in study.operator().run("digest", "--dry-run").stdout
    assert "console.notify names nobody" in study.operator().run("digest").stderr
    study.console["notify"] = [{"url": hook.address("a")}]

    result = study.operator().run("digest", "--dry-run")

    assert "Stopped: 1" in result.stdout and "ana" not in result.stdout and hook.messages == []


@pytest.mark.parametrize(
    ("first", "said", "sent"),
    [
        ({"url": "broken"}, "Not sent to console.notify[0]: radar", 3),
        ({"url": "a", "project": "mistyped"}, "No project matches that of console.notify[0]", 1),
    ],
)
def test_one_failure_is_named_and_stops_no_other_message(study, hook, first, said, sent):
    last = {"url": hook.address("b"), "project": "radar"}
    study.console["notify"] = [first | {"url": hook.address(first["url"])}, last]

    result = study.operator().run("digest")

    assert result.exit_code == 1 and said in result.stderr
    assert len(hook.messages) == sent and hook.messages[-1][0] == "b"


def test_an_unusable_address_is_refused_without_quoting_it(study, caplog):
    study.console["notify"] = [{"url": "nothing://user:hunter2@127.0.0.1"}]

    result = study.operator().run("digest", "--dry-run")

    assert result.exit_code == 1 and "console.notify[0].url" in result.stderr
    assert "hunter2" not in result.output + caplog.text


def test_staff_are_told_when_there_can_be_no_list(own_site, hook, tmp_path):
    nowhere = {
        "producer": {"bootstrap.servers": f"127.0.0.1:{unused_port()}"},
        "admin": {"default.api.timeout.ms": 300},
    }
    content = own_site.gateway_file(kafka=nowhere, console={"notify": [{"url": hook.address("a")}]})

    result = Operator(tmp_path, content).run("digest")

    assert result.exit_code == 1 and "cannot tell who needs a call" in hook.messages[0][1]


def test_the_shipped_cron_jobs_command_and_variables_send_the_digest(study, portal, hook, tmp_path):
    job = yaml.safe_load((ROOT / "docker" / "console" / "digest-cronjob.yml").read_text())
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    local = {
        "CONSOLE_PORTAL_URL": portal.url,
        "CONSOLE_PORTAL_CLIENT_ID": portal.client_id,
        "CONSOLE_PORTAL_CLIENT_SECRET": portal.client_secret,
        "CONSOLE_NOTIFY_URL": hook.address("a"),
    }
    named = (each for each in container["env"] if each["name"].startswith("CONSOLE_"))
    env = {each["name"]: local.get(each["name"]) or each["value"] for each in named}

    result = Operator(tmp_path, study.site.gateway_file()).run(container["args"][1], env=env)

    assert result.exit_code == 0 and "Never sent: 1\n\nThe list: https://" in hook.messages[1][2]
