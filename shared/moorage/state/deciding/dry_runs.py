"""The answer to a dry run: a command's usual reply, and what would then become of its instances."""

from typing import Any

from msgspec.structs import replace

from moorage.domain.ids import InstanceId
from moorage.messages.answers import reply_to
from moorage.messages.operations import Operation, Reply
from moorage.messages.replies import Batch, Started
from moorage.state.cell import Cell
from moorage.state.deciding.draft import drafting, try_events
from moorage.state.deciding.proposal import Proposal
from moorage.state.sharing.borrowing import is_on_loan
from moorage.state.views.sharing import wait_of


def dry_run(cell: Cell, operation: Operation[Any, Reply], proposal: Proposal) -> Reply:
    seq, context = cell.seq, proposal.context
    with drafting(cell):
        events = try_events(cell, proposal.decide(cell, context), context)
        answer = reply_to(operation, seq, events, context.member)
        if not isinstance(answer, Batch | Started):
            return answer
        instances = [cell.instances[InstanceId(each.id)] for each in answer.instances]
        wait = next(filter(None, (wait_of(cell, each) for each in instances)), None)
        borrows = any(is_on_loan(cell, each) for each in instances)
        return replace(answer, waits=wait.words if wait else "", borrows=borrows)
