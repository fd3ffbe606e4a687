import time

import pytest
import requests

from app.demo.broker import Broker
from app.demo.registry import Registry
from app.pool import command_config
from tests.console.study import Study
from tests.console.support import FORMULA, LONG_TOPIC, MARKUP, alive, event, parts_of, status_rows
from tests.ops.operator import Operator, for_everybody
from tests.proxy.caller import CLIENT
from tests.support.browser import chromium
from tests.support.gateway import Gateway, wait_for
from tests.support.portal import Portal
from tests.support.site import Site, key, pulse
from workers.topics.admin import Admin
from workers.topics.shared import ACTIVITY, TopicWriter


@pytest.fixture
def own_site(site):
    """A broker that holds no other test's activity."""
    with Broker() as broker:
        yield Site(broker, site.registry, site.issuer)


@pytest.fixture
def operator(own_site, tmp_path):
    return Operator(tmp_path, own_site.gateway_file())


@pytest.fixture
def config(own_site, tmp_path):
    return command_config(own_site.settings(tmp_path))


@pytest.fixture
def record(config):
    """Writes increments to the activity topic, as a running gateway would."""

    def record(*increments):
        Admin(config).ensure_topic(ACTIVITY)
        TopicWriter(config, "_sluicegate_activity", keep_trying_s=30).write(
            [*parts_of(increments), alive()]
        )

    return record


@pytest.fixture
def portal():
    with Portal() as portal:
        yield portal


@pytest.fixture
def study(own_site, portal, tmp_path):
    with Registry() as registry:
        yield Study(Site(own_site.broker, registry, own_site.issuer), portal, registry, tmp_path)


@pytest.fixture(scope="package")
def live_study(site, tmp_path_factory):
    """The content of its gateway.yml. Its gateway runs, and today's activity comes from posts."""
    home = tmp_path_factory.mktemp("study")
    with Broker() as broker:
        site = Site(broker, site.registry, site.issuer)
        topic = site.topic()
        content = site.gateway_file(quarantine=for_everybody(broker))
        with Gateway(home, content) as gateway:

            def post(who, *values, project="radar", source="s-1", **claims):
                body = topic.batch(*values, key=key(who, source, project))
                url, headers = f"{gateway.url}/topics/{topic.name}", site.headers(**claims)
                return requests.post(url, json=body, headers=headers, timeout=30).status_code

            now = pulse(time.time())
            assert post("ana", now, pulse("private"), pulse("private"), sub="ana") == 200
            assert post("zoe", now, sub="zoe") == 200
            assert post("zoe", now, sub="zoe", exp=1) == 401
            assert post(MARKUP, pulse(1.0), source=MARKUP, **CLIENT) == 200
            assert post(FORMULA, now, **CLIENT) == 200
            assert post("José", now, **CLIENT) == 200
            assert post("olga", now, project=MARKUP, **CLIENT) == 200
            config = command_config(site.settings(home))
            earlier = [
                event(user, 24 * days, records=9, topic=LONG_TOPIC)
                for user in ("ben", "lea")
                for days in (5, 4, 3)
            ]
            earlier.append(event("ray", check="forbidden", rehearsal=True))
            TopicWriter(config, "_sluicegate_activity", keep_trying_s=30).write(parts_of(earlier))
            operator = Operator(home, content)
            wait_for(lambda: len(status_rows(operator)) == 9, "the activity")
            blocking = operator.run("block", "add", "--user", "lea", "--reason", f"Lost {MARKUP}")
            assert blocking.exit_code == 0, blocking.output
            yield content


@pytest.fixture(scope="package")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="package")
def shared_browser(downloads):
    with chromium(downloads) as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    shared_browser.reset()
    return shared_browser
