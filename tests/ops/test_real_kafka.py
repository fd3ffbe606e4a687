"""What the embedded broker cannot show: logins, rights and topic settings."""

import pytest
from confluent_kafka import admin

from tests.ops.operator import Operator, scram_logins
from tests.support.kafka_security import Account
from tests.support.site import Site


@pytest.fixture(scope="module")
def real(site, apache_kafka):
    return Site(apache_kafka, site.registry, site.issuer)


@pytest.fixture
def operator_of(real, tmp_path):
    def operator_of(**accounts):
        return Operator(
            tmp_path, real.gateway_file(kafka=scram_logins(real.broker.security, **accounts))
        )

    return operator_of


def allow(real, account, topic, operation):
    binding = admin.AclBinding(
        admin.ResourceType.TOPIC,
        topic,
        admin.ResourcePatternType.LITERAL,
        f"User:{account.username}",
        "*",
        operation,
        admin.AclPermissionType.ALLOW,
    )
    client = admin.AdminClient({"bootstrap.servers": real.broker.bootstrap})
    client.create_acls([binding])[binding].result(30)


@pytest.mark.parametrize("client", ["admin", "producer"])
def test_check_names_the_client_whose_login_is_refused(real, operator_of, client):
    operator = operator_of(**{client: Account("gateway", "hunter2")})

    result = operator.check()

    assert result.returncode == 1
    assert f"kafka.{client}: the login is refused" in result.stdout
    assert "hunter2" not in result.stdout


def test_check_names_the_topics_whose_limits_the_account_cannot_read(real, operator_of):
    shown, hidden = real.topic(), real.topic()
    limited = real.broker.security.describer
    allow(real, limited, shown.name, admin.AclOperation.DESCRIBE_CONFIGS)

    report = operator_of(admin=limited).check("--all").stdout

    (warning,) = [line for line in report.splitlines() if "cannot read the limits of" in line]
    named = set(warning.partition("limits of ")[2].split(", "))
    assert hidden.name in named and shown.name not in named


def test_check_says_what_the_shared_topics_lack(real, operator_of):
    limited = real.broker.security.describer
    allow(real, limited, "_sluicegate_retries", admin.AclOperation.WRITE)
    real.broker.create_topic("_sluicegate_retries")
    real.broker.create_topic("_sluicegate_blocks", config={"retention.ms": 604_800_000})
    client = admin.AdminClient({"bootstrap.servers": real.broker.bootstrap})
    try:
        expiring = operator_of().check().stdout
        denied = operator_of(admin=limited, producer=limited).check().stdout
    finally:
        client.delete_topics(["_sluicegate_blocks"])["_sluicegate_blocks"].result(30)
    missing = operator_of().check().stdout

    assert "problem  shared topics: _sluicegate_blocks: its cleanup.policy is not" in expiring
    assert "kafka.admin may not read: _sluicegate_blocks, _sluicegate_retries\n" in denied
    assert "kafka.producer may not write: _sluicegate_blocks\n" in denied
    assert "the rights to them cannot be tried: _sluicegate_blocks" in missing


def test_check_names_the_topics_that_the_producer_may_not_write(real, operator_of):
    opened, closed = real.topic(), real.topic()
    limited = real.broker.security.describer
    allow(real, limited, opened.name, admin.AclOperation.WRITE)

    result = operator_of(producer=limited).check()

    (warning,) = [line for line in result.stdout.splitlines() if "may not write to" in line]
    named = set(warning.partition("may not write to ")[2].split(", "))
    assert closed.name in named and opened.name not in named
