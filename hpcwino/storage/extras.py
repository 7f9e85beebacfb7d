"""Libraries that only some formats need."""

import importlib.util


def require(library: str, extra: str, path: object) -> None:
    if not importlib.util.find_spec(library):
        raise ValueError(f"{path} needs the {library} package. Install it with: pip install 'hpcwino[{extra}]'")
