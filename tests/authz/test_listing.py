"""ListTools answers from a cache, and spares a caller the list that it already has."""

from authz.client.policy import apply_policy
from authz.server.admission import local_caller
from authz.server.handlers.tools import list_tools
from authz.v1 import decision_pb2 as pb
from tests.authz.in_process import in_process
from tests.authz.sample import PINS, tool


async def test_an_etag_holds_until_the_list_changes_and_never_stands_in_for_a_token(tmp_path_factory):
    async with in_process(tmp_path_factory.mktemp("l"), "store: sqlite:authz.db\n") as (authz, service):

        async def listing(token, etag="", caller=None):
            request = pb.ListToolsRequest(token=token, if_none_match=etag)
            return await list_tools(service.engine, caller or local_caller(), request)

        token = await authz.mint(sid="s-1")
        first = await listing(token)
        assert first.tools and not first.not_modified

        same = await listing(await authz.mint(sid="s-2"), first.etag)
        assert (same.not_modified, same.etag, same.session, len(same.tools)) == (True, first.etag, "s-2", 0)

        narrower = await listing(await authz.mint(tools=["desk/read_ticket"]), first.etag)
        assert [each.name for each in narrower.tools] == ["desk/read_ticket"]
        elsewhere = await listing(token, first.etag, local_caller()._replace(servers=("web",)))
        assert not elsewhere.not_modified and not elsewhere.tools
        assert (await listing(token + "x", first.etag)).reason == pb.REASON_TOKEN_INVALID

        pins = PINS | {"desk": PINS["desk"] | {"read_ticket": tool("read_ticket", ticket_id={"type": "integer"})}}
        await apply_policy(authz.connection, authz.config, pins)
        changed = await listing(token, first.etag)
        assert changed.etag != first.etag and len(changed.tools) == len(first.tools)
