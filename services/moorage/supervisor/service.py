"""What the supervisor answers."""

from moorage.messages import operations
from moorage.messages.answers import recorded
from moorage.messages.paging import page_of
from moorage.messages.queries import ListQuery, Show
from moorage.messages.replies import HostView, Page
from moorage.messages.reports import FetchCloudInit, Report
from moorage.runtime.service import Service
from moorage.state.cell import Cell
from moorage.state.views import host_view
from moorage.supervisor.agents import Agents
from moorage.supervisor.decisions import hosts
from moorage.supervisor.fence_agents import FencingSettings
from moorage.supervisor.fencing import Fencer
from moorage.supervisor.history import serve_history
from moorage.supervisor.liveness import Liveness


async def start(service: Service, fencing: FencingSettings | None = None) -> None:
    liveness = Liveness(service)
    agents = Agents(service, liveness)
    fencer = Fencer(service, liveness, fencing or FencingSettings())
    service.keep_running(liveness.watch())
    service.keep_running(fencer.watch())
    service.keep_running(agents.send_hints())

    responder, from_host = service.responder, service.bus.subjects.from_host
    await responder.hear(from_host("*", "beat"), agents.hear_beat)
    await responder.answer(from_host("*", "report"), Report, agents.answer_report, "supervisor")
    await responder.answer(
        from_host("*", "cloud-init"), FetchCloudInit, agents.answer_cloud_init, "supervisor"
    )
    await service.serve(operations.READ_CONSOLE, agents.read_console)
    await service.serve_command(operations.CORDON_HOST, hosts.cordon, recorded)
    await service.serve_command(operations.UNCORDON_HOST, hosts.uncordon, recorded)
    await service.serve_command(operations.REMOVE_HOST, hosts.remove, recorded)
    await service.serve(operations.FENCE_HOST, fencer.answer)
    await serve_history(service)
    await service.serve_query(operations.SHOW_HOST, _show)
    await service.serve_query(operations.LIST_HOSTS, _list)


def _show(cell: Cell, query: Show) -> HostView:
    return host_view(cell, cell.host(query.name))


def _list(cell: Cell, query: ListQuery) -> Page[HostView]:
    return page_of(
        cell.hosts.values(),
        key=lambda host: host.name,
        view=lambda host: host_view(cell, host),
        after=query.after,
        seq=cell.seq,
    )
