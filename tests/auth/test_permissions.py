"""Each row of the permission table, from a token's claims to the verdict on a key."""

import pytest

from app.auth import Forbidden
from app.auth.permissions import describe
from app.auth.radar_tokens import RadarTokens
from app.config import AuthSettings

PARTICIPANT = {
    "aud": "res_gateway",
    "exp": 100,
    "iss": "mp",
    "sub": "ana",
    "user_name": "ana",
    "client_id": "app",
    "grant_type": "authorization_code",
    "scope": ["MEASUREMENT.CREATE"],
    "roles": ["p:ROLE_PARTICIPANT"],
    "sources": ["s-1", "s-2"],
}
CLIENT = {"grant_type": "client_credentials", "sub": None, "user_name": None, "roles": None}
HYDRA_CLIENT = {"grant_type": None, "user_name": None, "sub": "app", "roles": None}
UNRESTRICTED = [
    CLIENT,
    HYDRA_CLIENT,
    {"roles": ["ROLE_SYS_ADMIN"]},
    {"roles": [], "authorities": "sys_admin"},
]
OWN = {"projectId": "p", "userId": "ana", "sourceId": "s-2"}
FOREIGN = {"projectId": "q", "userId": "ben", "sourceId": "s-9"}


def sender(check_source_id=True, **changes):
    claims = {name: value for name, value in (PARTICIPANT | changes).items() if value is not None}
    return RadarTokens(AuthSettings(check_source_id=check_source_id)).sender(claims)


def verdict(who, key):
    try:
        who.require_key("any", key)
    except Forbidden as refusal:
        return str(refusal)
    return "allowed"


def without(name):
    return {key: value for key, value in OWN.items() if key != name}


@pytest.mark.parametrize("claims", [{}, *UNRESTRICTED])
@pytest.mark.parametrize("scope", [[], "measurement.create", "MEASUREMENT.CREATE2", 7])
def test_nobody_writes_without_the_exact_scope(claims, scope):
    who = sender(**claims, scope=scope)
    with pytest.raises(Forbidden, match="scope"):
        who.require_topic("any")
    assert "scope" in verdict(who, OWN)


@pytest.mark.parametrize("claims", UNRESTRICTED)
@pytest.mark.parametrize("key", [FOREIGN, None, {}, {"projectId": None}, {"projectId": 3}])
def test_clients_and_system_admins_write_any_key(claims, key):
    assert verdict(sender(**claims), key) == "allowed"


@pytest.mark.parametrize(
    "claims",
    [
        {"roles": None},
        {"roles": ["p:ROLE_ORGANIZATION_ADMIN", "p:PROJECT_ANALYST", "p:INACTIVE_PARTICIPANT"]},
        {"roles": ["ROLE_PARTICIPANT", ":ROLE_PROJECT_ADMIN", "p:ROLE_UNKNOWN", 5]},
        {"roles": ["p:ROLE_SYS_ADMIN", "ROLE_\u017fYS_ADMIN"]},
        {"roles": [], "authorities": ["p:ROLE_PROJECT_ADMIN", "ROLE_PARTICIPANT"]},
        {**HYDRA_CLIENT, "user_name": "app"},
        {**HYDRA_CLIENT, "ext": {"user_name": "app"}},
        {**HYDRA_CLIENT, "grant_type": "password"},
        {**HYDRA_CLIENT, "sub": None, "client_id": None},
        {**HYDRA_CLIENT, "sub": "a ", "client_id": "a "},
        {**HYDRA_CLIENT, "ext": {"grant_type": "password"}},
        {"roles": ["x:p:ROLE_PARTICIPANT"]},
        {"roles": ["p:ROLE_PARTICIPANT", {}]},
        {"roles": None, "authorities": ["ROLE_SYS_ADMIN", []]},
    ],
)
def test_a_token_with_no_writing_role_is_refused_before_any_record(claims):
    with pytest.raises(Forbidden, match="no role"):
        sender(**claims).require_topic("any")


@pytest.mark.parametrize("role", ["ROLE_PROJECT_ADMIN", "project_owner", "Role_Project_Affiliate"])
def test_staff_write_for_anyone_in_their_project_only(role):
    who = sender(roles=[f"q:{role}"])
    assert verdict(who, FOREIGN) == verdict(who, {"projectId": "q"}) == "allowed"
    assert "projectId is not" in verdict(who, OWN)
    assert "projectId is not" in verdict(who, {**FOREIGN, "projectId": "Q"})
    assert "system admins" in verdict(who, without("projectId"))
    assert "system admins" in verdict(who, None)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (OWN, "allowed"),
        (without("sourceId"), "allowed"),
        ({**OWN, "sourceId": None}, "allowed"),
        (without("projectId"), "allowed"),
        ({**OWN, "projectId": "q"}, "projectId is not"),
        ({**OWN, "userId": "Ana"}, "userId is not"),
        ({**OWN, "sourceId": "s"}, "sourceId is not"),
        ({**OWN, "sourceId": ""}, "sourceId is not"),
        ({"userId": "ben"}, "userId is not"),
        (without("userId"), "no userId"),
        ({**OWN, "userId": None}, "no userId"),
        ({**OWN, "projectId": None}, "system admins"),
        (None, "system admins"),
        ({**OWN, "projectId": ["p"]}, "projectId is not"),
        ({**OWN, "userId": b"ana"}, "userId is not"),
        ({**OWN, "sourceId": {"s-1": 1}}, "sourceId is not"),
    ],
)
def test_a_participant_writes_only_their_own_keys(key, expected):
    assert expected in verdict(sender(), key)


def test_a_participant_with_no_subject_matches_no_user():
    for user in (None, "", "ana"):
        assert "userId" in verdict(sender(sub=None), {**OWN, "userId": user})


def test_turning_the_source_check_off_leaves_the_others():
    who = sender(check_source_id=False)
    assert verdict(who, {**OWN, "sourceId": "s-9"}) == "allowed"
    assert "userId is not" in verdict(who, {**OWN, "userId": "ben"})


def test_each_role_is_tested_on_its_own_and_the_first_participant_role_is_the_default():
    who = sender(roles=" q:PROJECT_ADMIN  r:PARTICIPANT p:PARTICIPANT ")
    assert who.default_project == "r"
    assert verdict(who, FOREIGN) == verdict(who, OWN) == "allowed"
    assert "userId is not" in verdict(who, {**FOREIGN, "projectId": "p"})
    assert describe(who.grants) == [
        "project 'q': any user and source",
        "project 'r': user 'ana', sources 's-1', 's-2'",
        "project 'p': user 'ana', sources 's-1', 's-2'",
    ]


def test_hydras_places_for_claims_count_only_where_the_usual_ones_are_absent():
    extra = {"roles": ["p:ROLE_PARTICIPANT"], "sources": "s-2"}
    stock = {"scope": None, "scp": ["MEASUREMENT.CREATE"], "roles": None, "sources": None}
    assert verdict(sender(**stock, ext=extra), OWN) == "allowed"
    assert "no role" in verdict(sender(roles=[], ext=extra), OWN)
    assert "scope" in verdict(sender(scope=[], scp=["MEASUREMENT.CREATE"]), OWN)


@pytest.mark.parametrize(
    "claims",
    [
        {"grant_type": None, "ext": {"grant_type": "client_credentials"}},
        {"ext": {"authorities": ["ROLE_SYS_ADMIN"]}},
        {"roles": None, "ext": {"roles": ["q:ROLE_PROJECT_ADMIN"]}},
    ],
)
def test_ext_adds_nothing_to_a_token_with_top_level_claims(claims):
    assert verdict(sender(**claims), FOREIGN) != "allowed"


def test_the_scope_is_never_read_from_ext():
    assert "scope" in verdict(sender(scope=None, ext={"scope": "MEASUREMENT.CREATE"}), OWN)


def test_an_analyst_is_staff_but_may_not_write():
    who = sender(roles=["q:ROLE_PROJECT_ANALYST", "r:ROLE_PROJECT_OWNER", "p:ROLE_PARTICIPANT"])
    assert (who.staff_projects, who.is_system_admin) == (("q", "r"), False)
    assert "projectId is not" in verdict(who, FOREIGN)


def test_an_identity_outlasts_a_refresh_and_is_shared_with_nobody():
    assert sender().identity == sender(exp=200, sources=[]).identity
    others = [
        {},
        {"sub": "ben"},
        {"iss": "other"},
        {**CLIENT, "client_id": "ana"},
        {**CLIENT, "client_id": "ben"},
        {"sub": None, "user_name": None, "jti": "1"},
        {"sub": None, "user_name": None, "jti": "2"},
    ]
    assert len({sender(**claims).identity for claims in others}) == len(others)
