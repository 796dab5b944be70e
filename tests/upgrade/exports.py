"""What must hold of any export that release 1 wrote."""

import asyncio


async def check_export(old, new, export):
    """The new release takes it to mean what release 1 does, at every record."""
    theirs, ours = await asyncio.gather(old.states(export), new.states(export))
    verified = await new(f"ledger verify --from {export}")

    assert [state["seq"] for state in ours] == list(range(1, verified["seq"] + 1))
    for their_state, our_state in zip(theirs, ours, strict=True):
        assert our_state == their_state
    middle = ours[len(ours) // 2]
    for release in (old, new):
        assert await release(f"replay --from {export} --at {middle['seq']}") == middle

    redecided = await new(f"replay --redecide --from {export}")
    assert redecided["differences"] == []
    assert redecided["placements"] > 0
    return redecided["placements"]
