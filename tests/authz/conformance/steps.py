import copy

from authz.client.policy import policy_sections
from authz.client.wire import plain
from authz.formats import ijson
from authz.v1 import operator_pb2 as pb
from tests.authz.sample import PINS
from tests.support.tokens import claims_of


def sid(token):
    return claims_of(token)["sid"]


async def opened(authz, profile="support", parent=None, **claims):
    """The token of a session that a launcher has opened."""
    token = await authz.mint(profile, parent=parent and sid(parent), **claims)
    await authz.operator.OpenSession(pb.OpenSessionRequest(token=token))
    return token


def renewed(authz, token, **changes):
    return authz.key.mint(**claims_of(token) | {"jti": "renewed"} | changes)


async def revoke(authz, target, value, block=False):
    return await authz.operator.Revoke(pb.RevokeRequest(target=f"TARGET_{target.upper()}", value=value, block=block))


async def end(authz, token):
    return plain((await authz.operator.EndSession(pb.EndSessionRequest(session=sid(token)))).session)


async def session(authz, token):
    return plain((await authz.operator.GetSession(pb.GetSessionRequest(session=sid(token)))).session)


async def state_of(authz, approval):
    return plain(await authz.approval(approval))["state"]


async def change_policy(authz, change):
    """`change` edits the sections and the pins in place."""
    sections, pins = copy.deepcopy((policy_sections(authz.config), PINS))
    change(sections, pins)
    return await authz.operator.ApplyPolicy(
        pb.ApplyPolicyRequest(policy_json=ijson.dump(sections), pins_json=ijson.dump(pins))
    )
