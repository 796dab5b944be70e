"""How a checker fails a seed."""


class Violation(Exception):
    def __init__(self, rule, story):
        super().__init__(f"{rule}: {story}")
        self.rule = rule


def require(holds, rule, story):
    if not holds:
        raise Violation(rule, story)
