"""An offline cell whose hosts obey when the test lets them, and whose decisions are replayed."""

from datetime import timedelta

from moorage.messages import commands
from moorage.messages import events as e
from moorage.messages import operations as ops
from moorage.messages.queries import ListQueue
from moorage.messages.records import Decision
from moorage.replay.rerun import again, is_placement, recorded
from moorage.scheduler.decisions.instances.queries import list_queue
from moorage.simulation.obedient_hosts import ObedientHosts
from moorage.state.history.checkpoint import cell_of, checkpoint_of
from moorage.state.views.instances import instance_view
from moorage.state.views.sharing import project_view
from tests.harness import host, offline, vm

MIN_RUN_S, DAY_S = 600, 86_400


class Fleet:
    """`cards` has the number of T4s in each of gpu-1, gpu-2 and so on, or a list of `models`.
    Names are PROJECT/NAME."""

    def __init__(self, *cards, models=None, **shares):
        fitted = (["T4"] * each if isinstance(each, int) else each for each in cards)
        hosts = (host(f"gpu-{n}", gpus=each, storage=[{}]) for n, each in enumerate(fitted, 1))
        self._take(offline(*hosts, cards=models or {}))
        for name, share in shares.items():
            share = {} if share is None else {"T4": share}
            self.offline.obey(ops.CREATE_PROJECT, commands.CreateProject(name=name, share=share))

    @classmethod
    def around(cls, offline):
        made = cls.__new__(cls)
        made._take(offline)
        return made

    def _take(self, offline):
        self.offline, self.cell, self.evicted = offline, offline.cell, []
        self.hosts = ObedientHosts(offline)
        self._commit, offline.commit = offline.commit, self._commit_and_replay

    def _commit_and_replay(self, proposal):
        """On a cell that is read from a checkpoint, and so has none of this one's indexes."""
        before = checkpoint_of(self.cell)
        decision = self._commit(proposal)
        if isinstance(decision, Decision) and is_placement(decision):
            cell = cell_of(before)
            assert again(cell, decision, self.offline.now) == recorded(cell, decision)
            self.evicted += [v.name for v in decision.events if isinstance(v, e.InstanceEvicted)]
        return decision

    def ask(self, name, cards=1, **fields):
        """Only record it."""
        project, _, name = name.rpartition("/")
        gpu = fields.pop("gpu", f"T4-16Q:{cards}" if cards else ())
        return self.offline.create(vm(name, gpu=gpu, project=project or None, **fields))

    def run(self, name, cards=1, **fields):
        batch = self.ask(name, cards, **fields)
        self.settle()
        return batch

    def borrow(self, name, cards=1, **fields):
        self.run(name, cards, preemptible=True, queue=True, **fields)
        self.wait(1)

    def order(self, verb, name, **fields):
        """Only record it."""
        project, _, name = name.rpartition("/")
        operation = ops.OPERATIONS[f"instance.{verb}"]
        named = {"name": name} if verb in ("resize", "move") else {"names": (name,)}
        command = operation.request(project=project or None, **named, **fields)
        return self.offline.obey(operation, command)

    def do(self, verb, name, **fields):
        self.order(verb, name, **fields)
        self.settle()

    def update(self, project, **fields):
        self.offline.obey(ops.UPDATE_PROJECT, commands.UpdateProject(name=project, **fields))

    def decide(self):
        """Run the reconcilers, while the hosts do nothing."""
        for count, _ in enumerate(self.offline.reconcile()):
            assert count < 200, "the reconcilers do not come to rest"

    def settle(self):
        self.hosts.catch_up()
        for count, _ in enumerate(self.offline.reconcile()):
            assert count < 200 + 5 * len(self.cell.instances), "the reconcilers do not come to rest"
            self.hosts.catch_up()

    def wait(self, seconds):
        until = self.offline.now + timedelta(seconds=seconds)
        while (due := self.offline.next_due()) and due <= until:
            self.offline.now = due
            self.settle()
        self.offline.now = until
        self.settle()

    def __getitem__(self, name):
        project, _, name = name.rpartition("/")
        return instance_view(self.cell, self.cell.instance(name, project or None))

    def project(self, name):
        return project_view(self.cell, self.cell.project(name))

    def those(self, state):
        instances = self.cell.instances.values()
        return {each.name for each in instances if self[each.full_name].state == state}

    def queue(self):
        rows = list_queue(self.cell, ListQueue(), self.offline.context()).items
        return [
            (row.name, row.waits_for) for row in sorted(rows, key=lambda r: (r.position, r.name))
        ]
