"""Tables of frozen rows, whose changes can be taken back and whose indexes follow them."""

from collections.abc import Callable, Collection, Hashable, ItemsView, Iterable, ValuesView
from functools import partial
from operator import attrgetter
from typing import Any, Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Row = TypeVar("Row")
Term = TypeVar("Term", bound=Hashable)
Terms = Callable[[Any], list[Term]]


class Journal:
    """How to undo each change, kept only while a draft is open."""

    def __init__(self) -> None:
        self.undo: list[Callable[[], object]] | None = None


class Index(Generic[Term, Key]):
    """The keys of the rows that have a term, in no order that anything may rely on."""

    def __init__(self) -> None:
        self._keys: dict[Term, set[Key]] = {}

    def __getitem__(self, term: Term) -> Collection[Key]:
        return self._keys.get(term, ())

    def terms(self) -> Iterable[Term]:
        return self._keys.keys()

    def move(self, key: Key, before: list[Term], after: list[Term]) -> None:
        if before != after:
            for term in set(before):
                self.remove(key, term)
            for term in after:
                self.add(key, term)

    def add(self, key: Key, term: Term) -> None:
        if term in self._keys:
            self._keys[term].add(key)
        else:
            self._keys[term] = {key}

    def remove(self, key: Key, term: Term) -> None:
        keys = self._keys[term]
        keys.remove(key)
        if not keys:
            del self._keys[term]


class Table(Generic[Key, Row]):
    def __init__(self, journal: Journal) -> None:
        self.changes = 0
        """While this stays the same, so do the rows."""
        self._journal = journal
        self._rows: dict[Key, Row] = {}
        self._indexed: list[str] = []
        self._movers: list[Callable[[Key, Any, Any], None]] = []
        """For each indexed attribute, what moves a key when it goes from one value to another."""
        self._parts_of: Callable[[Row], tuple[Any, ...]] = lambda row: ()
        self._no_parts: tuple[None, ...] = ()
        self._observers: list[Callable[[Key, Row | None, Row | None], None]] = []

    def __getitem__(self, key: Key) -> Row:
        return self._rows[key]

    def __contains__(self, key: Key) -> bool:
        return key in self._rows

    def __len__(self) -> int:
        return len(self._rows)

    def get(self, key: Key) -> Row | None:
        return self._rows.get(key)

    def items(self) -> ItemsView[Key, Row]:
        return self._rows.items()

    def values(self) -> ValuesView[Row]:
        return self._rows.values()

    def observe(self, changed: Callable[[Key, Row | None, Row | None], None]) -> None:
        """Call `changed` with the key, the old row and the new row, on undoing too."""
        self._observers.append(changed)

    def index(self, part: str, terms_of: Terms[Term] = lambda part: [part]) -> Index[Term, Key]:
        """Index the rows by an attribute, which may be dotted. A false one has no terms.

        `terms_of` sees nothing else of a row, so a change that leaves that part alone is skipped.
        """
        index: Index[Term, Key] = Index()

        def move(key: Key, before: Any, after: Any) -> None:
            index.move(key, terms_of(before) if before else [], terms_of(after) if after else [])

        self._follow(part, move)
        return index

    def where(self, part: str) -> Collection[Key]:
        """The keys of the rows in which an attribute is true, kept up to date."""
        keys: set[Key] = set()
        self._follow(part, lambda key, before, after: keys.add(key) if after else keys.discard(key))
        return keys

    def put(self, key: Key, row: Row | None) -> None:
        """Store the row, or with None remove it."""
        old = self._replace(key, row)
        if self._journal.undo is not None:
            self._journal.undo.append(partial(self._replace, key, old))

    def _follow(self, part: str, move: Callable[[Key, Any, Any], None]) -> None:
        self._indexed.append(part)
        self._movers.append(move)
        # One getter for all saves the fold 2 µs a record. The extra name ensures a tuple.
        self._parts_of = attrgetter(*self._indexed, self._indexed[0])
        self._no_parts = (None,) * len(self._indexed)

    def _replace(self, key: Key, row: Row | None) -> Row | None:
        self.changes += 1
        old = self._rows.get(key)
        if row is None:
            self._rows.pop(key, None)
        else:
            self._rows[key] = row
        before = self._no_parts if old is None else self._parts_of(old)
        after = self._no_parts if row is None else self._parts_of(row)
        # Most rows have nothing in most indexes.
        if before != after and (any(before) or any(after)):
            for move, was, now in zip(self._movers, before, after, strict=False):
                if was is not now and (was or now):
                    move(key, was, now)
        for changed in self._observers:
            changed(key, old, row)
        return old
