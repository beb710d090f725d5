"""SQL as a tree, so that a statement that is answered wrongly can be made smaller."""

from dataclasses import dataclass

from values import VALUES


@dataclass(frozen=True)
class Node:
    """It can give way to any node of its kind within it, and an optional one to nothing."""

    kind: str
    parts: tuple

    def __str__(self):
        return "".join(map(str, self.parts))

    def within(self):
        for part in self.parts:
            if isinstance(part, Node):
                yield part
                yield from part.within()

    def smaller(self):
        """The trees that have one node made simpler."""
        if self.kind == "optional":
            yield ""
        else:
            yield from (inner for inner in self.within() if inner.kind == self.kind and self.kind != "list of")
        if self.kind in VALUES and len(self.parts) > 1:
            yield from (node(self.kind, value) for value in VALUES[self.kind][:2])
        for index, part in enumerate(self.parts):
            for simpler in part.smaller() if isinstance(part, Node) else ():
                yield Node(self.kind, (*self.parts[:index], simpler, *self.parts[index + 1 :]))


def node(kind, *parts):
    return Node(kind, parts)


def optional(*parts):
    return Node("optional", parts)


def listed(items, separator, is_fixed=False):
    others = (node("fixed" if is_fixed else "optional", separator, item) for item in items[1:])
    return node("list of", items[0], *others)


def least(tree, still_fails):
    tried = set()
    while True:
        fresh = (other for other in tree.smaller() if str(other) not in tried and not tried.add(str(other)))
        if (found := next(filter(still_fails, fresh), None)) is None:
            return tree
        tree = found
