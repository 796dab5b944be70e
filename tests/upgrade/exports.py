"""What must hold of any export that release 1 wrote."""

import asyncio


def without_empty_additions(ours, theirs):
    """A view may have gained fields, but they must say nothing of release 1's records, except
    for those that `check_export` judges by themselves."""
    match ours, theirs:
        case dict(), dict():
            return {
                key: without_empty_additions(value, theirs.get(key))
                for key, value in ours.items()
                if key in theirs or (value and key not in ("project", "owned"))
            }
        case list(), list() if len(ours) == len(theirs):
            return list(map(without_empty_additions, ours, theirs))
    return ours


async def check_export(old, new, export):
    """The new release takes it to mean what release 1 does, at every record."""
    (theirs, owned), (ours, _) = await asyncio.gather(old.states(export), new.states(export))
    verified = await new(f"ledger verify --from {export}")

    assert [state["seq"] for state in ours] == list(range(1, verified["seq"] + 1))
    for their_state, their_owned, our_state in zip(theirs, owned, ours, strict=True):
        things = (*our_state["instances"], *our_state["volumes"])
        assert {each["project"] for each in things} <= {"default"}
        disks = [disk for each in our_state["instances"] for disk in each["disks"]]
        disks += [each["disk"] for each in our_state["volumes"] if each["disk"]]
        assert {disk["volume"] for disk in disks if disk["owned"]} == set(their_owned)
        assert without_empty_additions(our_state, their_state) == their_state
    for release, states in ((old, theirs), (new, ours)):
        middle = states[len(states) // 2]
        assert await release(f"replay --from {export} --at {middle['seq']}") == middle

    redecided = await new(f"replay --redecide --from {export}")
    assert redecided["differences"] == []
    assert redecided["placements"] > 0
    return redecided["placements"]
