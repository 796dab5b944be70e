"""The offline cell of the tests of sharing, for fleets in which room has to be made."""

from moorage.messages import commands
from moorage.messages import operations as ops
from tests.harness import host, offline, pool
from tests.sharing import fleet


class Fleet(fleet.Fleet):
    @classmethod
    def of(cls, *hosts, min_run_s=0, **file):
        made = cls.around(offline(*hosts, **file))
        made.update("default", min_run_s=min_run_s)
        return made

    def scatter(self, *names, gpu="T4-4Q", **fields):
        """Each on the emptiest card."""
        policy, self.offline.policy = self.offline.policy, "spread"
        for name in names:
            self.run(name, **{"gpu": gpu, "restartable": True} | fields)
        self.offline.policy = policy

    def on_host(self, verb, name, **fields):
        operation = ops.OPERATIONS[f"host.{verb}"]
        self.offline.obey(operation, operation.request(name=name, **fields))
        self.settle()

    def rebalance(self, **fields):
        done = self.offline.obey(ops.REBALANCE, commands.Rebalance(**fields))
        self.settle()
        return done

    def empty_cards(self):
        return sum(not card.used for each in self.offline.hosts() for card in each.cards)


def t4s(name, cards=1, **fields):
    return host(name, **{"gpus": ["T4"] * cards, "storage": [pool()]} | fields)


def moves_of(reply):
    return [(each.instance, each.host, each.to) for each in reply.moves]
