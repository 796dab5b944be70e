"""A host's memory, on its way to a paused cell."""

from functools import reduce

import pytest
from msgspec.structs import replace

from moorage.agent.link.memory import pages_of
from moorage.domain.restores import HeldVolume, HostMemory, LastDesired, SeenDomain
from moorage.messages.codec import encode
from moorage.messages.paging import PAGE_BYTES


def volumes(count):
    return tuple(
        HeldVolume(id=f"v{n}", name="x" * 1000, pool="local", size_mib=1, generation=1)
        for n in range(count)
    )


@pytest.mark.parametrize(("own", "standby", "count"), [(0, 0, 1), (300, 0, 2), (100, 600, 3)])
def test_pages_fit_a_message_and_join_to_the_whole(own, standby, count):
    memory = LastDesired("ledger", 7, volumes=volumes(own), standby_disks=volumes(standby))
    whole = HostMemory(memory, tuple(SeenDomain(f"i{n}", "web", True) for n in range(own)))

    pages = pages_of(whole)

    assert [(each.page, each.pages) for each in pages] == [(n + 1, count) for n in range(count)]
    assert max(len(encode(each)) for each in pages) < PAGE_BYTES + 1024
    assert replace(reduce(HostMemory.joined, pages), page=1, pages=1, digest="") == whole
