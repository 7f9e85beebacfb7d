"""What `make test-a64fx` builds. Tests marked `cross_built` need it."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def built_file(name):
    path = ROOT / "build" / name
    assert path.exists(), f"{path} is missing: run `make test-a64fx`"
    return path
