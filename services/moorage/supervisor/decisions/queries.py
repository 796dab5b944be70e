"""Showing and listing hosts."""

from moorage.messages.paging import page_of
from moorage.messages.queries import ListQuery, Show
from moorage.messages.views import HostView, Page
from moorage.state.cell import Cell
from moorage.state.deciding.context import Context
from moorage.state.views.hosts import host_view


def show_host(cell: Cell, query: Show, context: Context) -> HostView:
    return host_view(cell, cell.host(query.name), context.member)


def list_hosts(cell: Cell, query: ListQuery, context: Context) -> Page[HostView]:
    return page_of(
        cell.hosts.values(),
        key=lambda host: host.name,
        view=lambda host: host_view(cell, host, context.member),
        after=query.after,
        seq=cell.seq,
    )
