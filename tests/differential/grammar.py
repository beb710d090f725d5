"""Random statements whose answer is fixed: each limit and each order of rows within a window is total."""

import random
import re
from dataclasses import dataclass, replace
from itertools import count

from tree import Node, listed, node, optional
from values import (
    AGGREGATES,
    CHOICES,
    COLUMNS,
    EDGES,
    FORMS,
    INNER_KINDS,
    KIND_OF,
    KINDS,
    LAST_AGGREGATES,
    LAST_FORMS,
    TABLES,
    TYPE_OF,
    VALUES,
)

JOINS = ["JOIN"] * 3 + ["LEFT JOIN"] * 3 + ["RIGHT JOIN", "FULL JOIN", "SEMI JOIN", "ANTI JOIN", "CROSS JOIN"]
SET_OPERATIONS = ["UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]
FRAMES = ["1 PRECEDING AND 1 FOLLOWING", "UNBOUNDED PRECEDING AND 1 PRECEDING", "CURRENT ROW AND UNBOUNDED FOLLOWING"]
FRAMES += ["2 PRECEDING AND CURRENT ROW", "1 FOLLOWING AND 3 FOLLOWING"]
NESTED = ("list", "struct", "blob")


@dataclass(frozen=True)
class Scope:
    """Columns are pairs of a name and a kind. `depth` is how many levels of queries may still lie within."""

    own: tuple = ()
    outer: tuple = ()
    depth: int = 0

    def within(self, columns):
        return Scope(tuple(columns), self.own + self.outer, self.depth - 1)

    def plain(self):
        return Scope(self.own)


class Grammar(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.aliases = (f"x{number}" for number in count())
        self.named = []

    def chance(self, share):
        return self.random() < share

    def maybe(self, share, make):
        return optional(*make()) if self.chance(share) else ""

    def literal(self, kind):
        return f"CAST(NULL AS {TYPE_OF[kind]})" if self.chance(0.1) else self.choice(VALUES[kind])

    def rows(self, table, ids, has_edges):
        def cell(name):
            edges = EDGES.get((table, name), EDGES.get(name))
            if self.chance(0.2):
                return "NULL"
            return self.choice(edges if has_edges and edges and self.chance(0.15) else VALUES[KIND_OF[name]])

        return [f"({number}, {', '.join(cell(name) for name in [*COLUMNS][1:])})" for number in ids]

    def form(self, form, kind, scope, size):
        kinds = {"T": kind, "X": self.choice(KINDS if "IN (" in form or "CASE" in form else INNER_KINDS)}
        pieces = enumerate(re.split(r"<(\w+)>", form))
        return node(kind, *(self.expr(kinds.get(part, part), scope, size) if odd % 2 else part for odd, part in pieces))

    def expr(self, kind, scope, size):
        if scope.depth > 0 and self.chance(0.2 if kind == "bool" else 0.03):
            return self.test(scope) if kind == "bool" else self.scalar(kind, scope)
        if size > 0 and self.chance(0.9 if kind == "bool" else 0.4):
            forms = CHOICES[2:4] if kind in NESTED else CHOICES
            return self.form(self.choice(forms if self.chance(0.2) else FORMS.get(kind, forms)), kind, scope, size - 1)
        columns = [name for name, own in (scope.outer if self.chance(0.15) else scope.own) if own == kind]
        columns = columns or [name for name, own in scope.own if own == kind]
        return node(kind, self.choice(columns) if columns and self.chance(0.8) else self.literal(kind))

    def aggregate(self, kind, scope, is_last=False, filtered=0.15):
        forms = AGGREGATES.get(kind, []) + LAST_AGGREGATES.get(kind, []) * is_last + ["min(<T>)", "max(<T>)"]
        if kind in NESTED:
            return node(kind, self.literal(kind))
        call = self.form(self.choice(forms), kind, scope.plain(), 1)
        if filtered and kind in ("text", "int") and self.chance(0.1):
            value = self.expr(kind, scope.plain(), 0)
            opening, middle = ("string_agg(", ", '|' ORDER BY ") if kind == "text" else (None, None)
            if opening and not str(value).startswith(("'", "CAST")):
                return node(kind, f"{opening}{value}{middle}{value}{self.direction()})")
            if kind == "int" and str(value)[0].isalpha():
                return node(kind, f"percentile_disc(0.4) WITHIN GROUP (ORDER BY {value})")
        test = self.maybe(filtered, lambda: (" FILTER (WHERE ", self.expr("bool", scope.plain(), 1), ")"))
        return node(kind, *call.parts, test)

    def direction(self):
        return f"{self.choice(['', ' DESC'])} NULLS {self.choice(['FIRST', 'LAST'])}"

    def window(self, kind, scope):
        """Its argument is a column that also ends the order, so rows that tie are alike to it."""
        own = scope.own
        values = [name for name, other in own if other == kind]
        key, frame = (lambda: self.choice(own)[0] + self.direction()), self.choice(FRAMES)
        numbers = [name for name, other in own if other == "int"]
        orders = ["", f"ORDER BY {key()}", f"ORDER BY {key()} GROUPS BETWEEN {frame}"]
        orders += [f"ORDER BY {name}{self.direction()} RANGE BETWEEN {frame}" for name in numbers[:1]]
        total = "ORDER BY " + ", ".join(name + self.direction() for name, _ in self.sample(own, len(own)))
        calls = [(self.aggregate(kind, scope, filtered=0), order) for order in orders if kind not in NESTED]
        calls += [(self.aggregate(kind, scope, filtered=0), f"{total} ROWS BETWEEN {frame}")] * (kind not in NESTED)
        for value in self.sample(values, min(1, len(values))):
            shifted = (f"lag({value})", f"lead({value}, 2)", f"first_value({value})", f"nth_value({value}, 2)")
            calls += [(self.choice([*shifted, f"last_value({value} IGNORE NULLS)"]), total)] * 2
        if kind == "int":
            calls += [
                ("row_number()", total),
                ("ntile(3)", total),
                (self.choice(["rank()", "dense_rank()"]), orders[1]),
            ]
        if not calls:
            return self.expr(kind, scope, 1)
        call, order = self.choice(calls)
        partition = self.maybe(0.6, lambda: (f"PARTITION BY {self.choice(own)[0]} ",))
        return node(kind, *(call.parts if isinstance(call, Node) else [call]), " OVER (", partition, order, ")")

    def link(self, left, right):
        """A comparison of a column from each side."""
        kind = self.choice(INNER_KINDS)
        pairs = [(a, b, own) for a, own in left for b, other in right if own == other]
        a, b, _ = self.choice([pair for pair in pairs if pair[2] == kind] or pairs or [("1", "1", kind)])
        return node("bool", f"({a} {self.choice(['='] * 8 + ['<', '<>', 'IS NOT DISTINCT FROM'])} {b})")

    def subquery(self, kinds, scope, shape=None):
        return node("subquery", "(", self.query(kinds, scope, shape, is_linked=self.chance(0.7)), ")")

    def scalar(self, kind, scope):
        return node(kind, self.subquery([kind], scope, self.choice(["total", "total", "first"])))

    def test(self, scope):
        kind, near = self.choice(KINDS), replace(scope, depth=0)
        match self.choice(["exists"] * 3 + ["in"] * 3 + ["quantified", "quantified", "row", "scalar", "scalar"]):
            case "exists":
                return node("bool", f"({self.choice(['', 'NOT '])}EXISTS ", self.subquery([kind], scope), ")")
            case "scalar":
                return node(
                    "bool", "(", self.expr(kind, near, 1), self.choice([" = ", " < "]), self.scalar(kind, scope), ")"
                )
            case "row":
                kinds = ["int", kind]
                items = [self.expr(kind, near, 0) for kind in kinds]
                return node(
                    "bool",
                    "((",
                    items[0],
                    ", ",
                    items[1],
                    f") {self.choice(['IN', 'NOT IN'])} ",
                    self.subquery(kinds, scope),
                    ")",
                )
            case "in":
                op = self.choice(["IN", "NOT IN"])
            case _:
                op = f"{self.choice(['=', '<>', '<', '<=', '>', '>='])} {self.choice(['ANY', 'ALL'])}"
        return node("bool", "(", self.expr(kind, near, 1), f" {op} ", self.subquery([kind], scope), ")")

    def table(self, scope, left=()):
        alias, draw = next(self.aliases), self.random()
        kinds = ["int", *(self.choice(INNER_KINDS) for _ in range(self.randint(1, 2)))]
        lists = [name for name, kind in left if kind == "list"]
        if scope.depth > 0 and draw < 0.3:
            is_lateral = bool(left) and self.chance(0.4)
            around = Scope(tuple(left) * is_lateral, scope.own + scope.outer, scope.depth)
            rows = node(
                "source", "LATERAL " * is_lateral, "(", self.query(kinds, around, is_linked=is_lateral), f") {alias}"
            )
        elif self.named and draw < 0.6:
            name, kinds = self.choice(self.named)
            rows = node("source", f"{name} {alias}")
        elif draw > 0.96:
            values = ", ".join(f"({', '.join(self.literal(kind) for kind in kinds)})" for _ in range(3))
            rows = node("source", f"(VALUES {values}) {alias}({', '.join(f'c{n}' for n in range(len(kinds)))})")
        elif draw > 0.92 and lists:
            rows, kinds = node("source", f"LATERAL unnest({self.choice(lists)}) {alias}(c0)"), ["int"]
        else:
            return node("source", f"{self.choice(TABLES)} {alias}"), [(f"{alias}.{c}", k) for c, k in KIND_OF.items()]
        return rows, [(f"{alias}.c{number}", kind) for number, kind in enumerate(kinds)]

    def source(self, scope, share):
        if self.chance(0.04):
            return self.merged()
        rows, columns = self.table(scope)
        for join in [self.choice(JOINS) for less in (1, 3, 8) if self.chance(share / less)]:
            other, added = self.table(scope, columns if join in ("JOIN", "LEFT JOIN", "CROSS JOIN") else ())
            on = self.link(columns, added)
            if "LATERAL" in str(other)[:8] and join == "LEFT JOIN":
                on = node("bool", "true")
            elif self.chance(0.4):
                both = Scope(tuple(columns + added), depth=scope.depth - 1 if join == "JOIN" else 0)
                on = node("bool", "(", on, self.choice([" AND ", " AND ", " OR "]), self.expr("bool", both, 1), ")")
            rows = node("source", rows, f" {join} ", other, *[" ON ", on] * (join != "CROSS JOIN"))
            columns = columns + added * (join not in ("SEMI JOIN", "ANTI JOIN"))
        return rows, columns

    def merged(self):
        """A join by USING. The merged column has a name of its own, so that subqueries can name it too."""
        column, sides, key = self.choice(["id", "a", "b", "s", "m", "f"]), [], f"k{next(self.aliases)}"
        for _ in range(2):
            sides.append((next(self.aliases), self.choice(TABLES)))
        left, right = (f"(SELECT {column} AS {key}, a, s FROM {table}) {alias}" for alias, table in sides)
        join = self.choice(["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
        columns = [(f"{alias}.{name}", KIND_OF[name]) for alias, _ in sides for name in "as"]
        return node("source", f"{left} {join} {right} USING ({key})"), [(key, KIND_OF[column])] * 3 + columns

    def grouped(self, kinds, scope, is_last):
        keys = [self.choice(scope.own) for _ in range(self.randint(1, 2))]
        if self.chance(0.2):
            kind = self.choice(KINDS)
            key = str(self.expr(kind, scope.plain(), 1))
            keys[0] = (key, kind) if re.search(r"\bx\d+\.", key) else keys[0]
        keys = list(dict.fromkeys(keys))
        groups = Scope(tuple(keys), depth=scope.depth * all(re.fullmatch(r"[\w.]+", key) for key, _ in keys))

        def is_key(kind):
            return kind in dict(keys).values() or self.chance(0.1)

        items = [self.expr(kind, groups, 1) if is_key(kind) else self.aggregate(kind, scope, is_last) for kind in kinds]
        names, first = ", ".join(key for key, _ in keys), keys[0][0]
        sets = self.choice(
            [names] * 4 + [f"ROLLUP ({names})", f"CUBE ({names})", f"GROUPING SETS (({names}), ({first}), ())"]
        )
        if kinds[0] == "int" and self.chance(0.1):
            items[0] = node("int", f"grouping({first})")
        test = self.expr("bool", groups, 1) if self.chance(0.5) else node("bool", self.aggregate("int", scope), " > 1")
        return items, node("grouping", f" GROUP BY {sets}", self.maybe(0.3, lambda: (" HAVING ", test)))

    def select(self, kinds, around, shape, is_linked, is_last):
        rows, columns = self.source(replace(around, depth=around.depth - 1), 0.2 if around.own else 0.5)
        scope, grouping, draw = around.within(columns), "", self.random()
        tests = [self.link(columns, around.own) for _ in range(self.choice([1, 1, 1, 2]) * is_linked)]
        tests += [self.expr("bool", scope, 2)] * self.chance(0.4 if tests else 0.65)
        where = optional(" WHERE ", listed(tests, " AND ")) if tests else ""
        if shape == "total" or draw < 0.08:
            items = [self.aggregate(kind, scope, is_last) for kind in kinds]
            if any(kind in NESTED for kind in kinds) or self.chance(0.1):
                grouping = node("grouping", " HAVING count(*) ", self.choice(["< 2", "> 0", ">= 0"]))
        elif draw < 0.3:
            items, grouping = self.grouped(kinds, scope, is_last)
        else:
            items = [self.expr(kind, scope, 2) for kind in kinds]
            place = self.randrange(len(kinds))
            if draw < 0.45:
                items[place] = self.window(kinds[place], scope)
            elif is_last and kinds[place] in LAST_FORMS and self.chance(0.5):
                items[place] = self.form(self.choice(LAST_FORMS[kinds[place]]), kinds[place], scope, 1)
        named = [node("item", item, f" AS c{number}") for number, item in enumerate(items)]
        distinct = self.maybe(0.15 * (not is_last), lambda: ("DISTINCT ",))
        return node("query", "SELECT ", distinct, listed(named, ", ", is_fixed=True), " FROM ", rows, where, grouping)

    def query(self, kinds, around, shape=None, is_linked=False, is_last=False):
        is_combined, is_limited = shape != "total" and self.chance(0.12), shape == "first" or self.chance(0.2)
        query = self.select(kinds, around, shape, is_linked, is_last and not is_combined and not is_limited)
        if is_combined:
            other = self.select(
                kinds, replace(around, depth=min(around.depth, 1)), None, is_linked and self.chance(0.5), False
            )
            query = node("query", "(", query, f") {self.choice(SET_OPERATIONS)} (", other, ")")
        if not is_limited:
            return query
        order = ", ".join(f"c{number}{self.direction()}" for number in self.sample(range(len(kinds)), len(kinds)))
        limit = f" LIMIT {1 if shape == 'first' else self.randint(1, 8)}" if shape or self.chance(0.8) else ""
        clause = f" ORDER BY {order}{limit}{self.choice(['', '', ' OFFSET 1'])}"
        return node("query", query, clause if shape else optional(clause))

    def statement(self):
        """A query and the kinds of its columns, or a change and None."""
        if self.chance(0.15):
            return self.change(), None
        kinds, named = [self.choice(KINDS) for _ in range(self.randint(1, 3))], []
        for name in ("w", "z")[: self.choice([0] * 10 + [1, 1, 2])]:
            own = ["int", self.choice(INNER_KINDS)]
            how = self.choice(["", "", "MATERIALIZED "])
            named.append(node("named", f"{name} AS {how}(", self.query(own, Scope(depth=1)), ")"))
            self.named.append((name, own))
        query = self.query(kinds, Scope(depth=self.choice([1, 2, 2, 3])), is_last=True)
        return (node("statement", "WITH ", listed(named, ", ", is_fixed=True), " ", query) if named else query), kinds

    def change(self):
        """A change of t. A partner is found by its id, which is unique, so no row has two."""
        own, other = (tuple((f"{table}.{name}", kind) for name, kind in KIND_OF.items()) for table in "to")
        settable = ["b", "s", "f", "p", "d", "ts", "iv", "m"]

        def test(columns):
            return self.maybe(0.5, lambda: (" AND ", self.expr("bool", Scope(columns, depth=1), 2)))

        def settings(columns):
            def setting(name):
                value = self.expr(KIND_OF[name], Scope(columns, depth=1), 2)
                return node("setting", f"{name} = ", value)

            return listed([setting(name) for name in self.sample(settable, 2)], ", ")

        source = node("partner", f"(SELECT * FROM {self.choice(TABLES)} o WHERE true", test(other), ") o")
        on = node(
            "on",
            f"t.{self.choice(['id', 'id', 'a', 'b'])} = o.id",
            self.maybe(0.3, lambda: (" AND ", self.expr("bool", Scope(own + other), 1))),
        )
        where = self.expr("bool", Scope(own, depth=2), 2)
        match self.randrange(8):
            case 0:
                return node("change", "DELETE FROM t WHERE ", where, f" AND id % 3 = {self.randrange(3)}")
            case 1 | 2:
                return node("change", "UPDATE t SET ", settings(own), " WHERE ", where)
            case 3:
                return node("change", "DELETE FROM t USING ", source, " WHERE ", on, " AND t.id % 2 = 0")
            case 4:
                return node("change", "UPDATE t SET ", settings(own + other), " FROM ", source, " WHERE ", on)
        fresh = f"(id, s, p) VALUES (o.id % 100 + {self.randrange(1, 10**6) * 100}, o.s, o.p)"
        clauses = [
            (" WHEN MATCHED AND t.id % 3 = 0", test(own + other), " THEN DELETE"),
            (" WHEN NOT MATCHED AND o.id < 12", test(other), f" THEN INSERT {fresh}"),
            (" WHEN NOT MATCHED BY SOURCE AND t.id % 2 = 0", test(own), " THEN UPDATE SET ", settings(own)),
        ]
        updates = node("clause", " WHEN MATCHED", test(own + other), " THEN UPDATE SET ", settings(own + other))
        chosen = [self.maybe(0.6, lambda clause=clause: clause) for clause in clauses]
        return node("change", "MERGE INTO t USING ", source, " ON ", on, chosen[0], updates, *chosen[1:])
