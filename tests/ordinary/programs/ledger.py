"""A ledger with properties, transactions, its own exception and a statement that is a generator."""

INPUTS = [[50, -20], [10, -100], [-5, 7]]


class Overdrawn(Exception):
    def __init__(self, balance, amount):
        super().__init__(f"{amount} is more than {balance}")
        self.short_by = amount - balance


class Subject:
    def __init__(self):
        self.entries = []
        self._before = None

    @property
    def balance(self):
        return sum(self.entries)

    def __len__(self):
        return len(self.entries)

    def __enter__(self):
        self._before = len(self.entries)
        return self

    def __exit__(self, kind, error, traceback):
        if kind is not None:
            del self.entries[self._before :]

    def book(self, amount):
        if self.balance + amount < 0:
            raise Overdrawn(self.balance, -amount)
        self.entries.append(amount)

    def statement(self):
        for number, amount in enumerate(self.entries, 1):
            yield f"{number}: {amount:+}"


def run(ledger, amounts):
    with ledger:
        for amount in amounts:
            ledger.book(amount)
    print(*ledger.statement(), sep="\n")
    return ledger.balance, len(ledger)
