"""Print constraints.txt: the installed version of everything that hwsim[dev,soc] depends on."""

from importlib.metadata import requires, version

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version


def dependencies(name: str, extra: str) -> set[str]:
    """The distributions that `name[extra]` needs, directly or not."""
    seen = {(name, extra)}
    pending = list(seen)
    while pending:
        parent, parent_extra = pending.pop()
        for need in map(Requirement, requires(parent) or []):
            if need.marker is None or need.marker.evaluate({"extra": parent_extra}):
                new = {(canonicalize_name(need.name), one) for one in ("", *need.extras)} - seen
                seen |= new
                pending += new
    return {found for found, _ in seen} - {name}


if __name__ == "__main__":
    print("# The versions that the tests and the published results use. To renew them:")
    print("#   .venv/bin/python scripts/pin_versions.py > constraints.txt")
    for distribution in sorted(dependencies("hwsim", "dev") | dependencies("hwsim", "soc")):
        # A local tag such as +cpu names a build that other machines cannot get.
        print(f"{distribution}=={Version(version(distribution)).public}")
