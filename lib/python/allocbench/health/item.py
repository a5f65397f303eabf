"""One thing that is judged of a GPU, and the verdict on it."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

_NOT_READ = "the driver did not say, or the run did not record it"


class Status(Enum):
    """The values are the exit statuses."""

    HEALTHY = 0
    FINDING = 1
    UNKNOWN = 2

    def __str__(self) -> str:
        return self.name.lower()


def worst(statuses: Iterable[Status]) -> Status:
    found = set(statuses)
    return next((one for one in (Status.FINDING, Status.UNKNOWN) if one in found), Status.HEALTHY)


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    status: Status
    figure: str = ""
    expected: str = ""
    cause: str = ""  # the likely one of a finding, or why it is unknown
    note: str = ""  # what limits a healthy one by design, or cannot be seen of it

    def __str__(self) -> str:
        if self.status is Status.FINDING:
            return f"{self.name}: {self.figure}, expected {self.expected}. Likely {self.cause}."
        if self.status is Status.UNKNOWN:
            return f"{self.name}: {self.figure}{', but ' if self.figure else ''}{self.cause}."
        return f"{self.name} {self.figure}"

    def as_json(self) -> dict[str, str]:
        texts = {"figure": self.figure, "expected": self.expected, "cause": self.cause}
        return {"name": self.name, "status": str(self.status), **texts, "note": self.note}


def unknown(name: str, why: str = _NOT_READ, figure: str = "") -> Item:
    return Item(name, Status.UNKNOWN, figure, cause=why)


def noted(name: str, figure: str, note: str) -> Item:
    return Item(name, Status.HEALTHY, figure, note=note)
