"""Where the time goes: what each line's calls took, whether or not anything can be saved."""

from dataclasses import dataclass, field

from allocbench.profile.log import COPIES, Use
from allocbench.profile.places import Place

GROUPS = ("copies", "allocations", "waits")


@dataclass
class Line:
    place: Place
    uses: dict[str, Use] = field(default_factory=lambda: {group: Use() for group in GROUPS})

    @property
    def time(self) -> int:
        return sum(use.time for use in self.uses.values())

    def add(self, action: str, use: Use) -> None:
        """Releases, pinning and registration count as allocations."""
        group = "copies" if action in COPIES else "waits" if action == "wait" else "allocations"
        self.uses[group].add(use.calls, use.size, use.time)
