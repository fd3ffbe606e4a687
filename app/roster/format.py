"""All that is kept of the roster. It holds no name, birth date, external id or free text."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

VERSION = 1


class Device(Struct, frozen=True, array_like=True, gc=False):
    #: The producer and the model.
    name: str
    type_id: int | None


class Subject(Struct, frozen=True, array_like=True, gc=False):
    #: 0 if the portal does not say.
    enrolled_ms: int
    #: The portal's own status, or MOVED for somebody who has gone to another project.
    status: str
    #: By source id.
    devices: dict[str, Device]


class Project(Struct, frozen=True, array_like=True):
    organization: str | None
    has_ended: bool
    #: By user id.
    subjects: dict[str, Subject]


class Roster(Struct, frozen=True, array_like=True):
    version: int
    read_ms: int
    projects: dict[str, Project]
    #: The topics of each type of device.
    topics: dict[int, list[str]]

    def without(self, is_unwanted: Callable[[str], bool]) -> "Roster":
        """Return the roster without the users for whose id the function is true."""
        projects = {}
        for name, project in self.projects.items():
            kept = {user: each for user, each in project.subjects.items() if not is_unwanted(user)}
            projects[name] = replace(project, subjects=kept)
        return replace(self, projects=projects)
