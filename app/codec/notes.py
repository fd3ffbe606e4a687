"""What conversion noticed and let pass."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Notes:
    #: How many faults to gather before giving up, and how many ignored members to name.
    most_faults: int = 1
    #: Members, fields and trailing bytes that were sent but are not stored.
    ignored: int = 0
    #: Values that a field's default supplied or replaced.
    defaulted: int = 0
    #: Keys and values that the compiled path left to the general one.
    general: int = 0
    ignored_paths: list[str] = field(default_factory=list)

    def ignore(self, path: str, times: int = 1) -> None:
        self.ignored += times
        if len(self.ignored_paths) < self.most_faults:
            self.ignored_paths.append(path)
