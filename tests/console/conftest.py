import pytest
import requests

from app.demo.broker import Broker
from app.pool import command_config
from tests.console.running import chromium
from tests.console.support import FORMULA, MARKUP, event, parts_of, status_rows
from tests.ops.operator import Operator, for_everybody
from tests.proxy.caller import CLIENT
from tests.support.gateway import Gateway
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
    """Writes increments to the activity topic."""

    def record(*increments):
        Admin(config).ensure_topic(ACTIVITY)
        TopicWriter(config, ACTIVITY.name, keep_trying_s=30).write(parts_of(increments))

    return record


@pytest.fixture(scope="package")
def study(site, tmp_path_factory):
    """The content of its gateway.yml. Today's activity comes from real posts."""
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

            assert post("ana", pulse(), pulse("private"), pulse("private"), sub="ana") == 200
            assert post("zoe", pulse(), sub="zoe") == 200
            assert post("zoe", pulse(), sub="zoe", exp=1) == 401
            assert post(MARKUP, pulse(), source=MARKUP, **CLIENT) == 200
            assert post(FORMULA, pulse(), **CLIENT) == 200
            assert post("olga", pulse(), project=MARKUP, **CLIENT) == 200
        config = command_config(site.settings(home))
        earlier = [event("ben", 72, records=9), event("ray", check="forbidden", rehearsal=True)]
        TopicWriter(config, ACTIVITY.name, keep_trying_s=30).write(parts_of(earlier))
        operator = Operator(home, content)
        assert len(status_rows(operator)) == 7
        blocking = operator.run("block", "add", "--user", "ben", "--reason", f"Lost {MARKUP}")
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
