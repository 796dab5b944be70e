"""Whether the ledger holds a record that someone quotes."""

from moorage.domain.restores import HistoryPoint
from moorage.ledger.follower import Follower
from moorage.messages.records import Compacted, decode_record


async def holds(follower: Follower, point: HistoryPoint) -> bool | None:
    """None if the record is compacted, so that nobody can say."""
    await follower.catch_up()
    if not 0 < point.seq <= follower.cell.seq:
        return False
    try:
        return decode_record(await follower.stream.read(point.seq), point.seq).id == point.id
    except Compacted:
        return None
