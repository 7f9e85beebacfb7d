"""Writes a small sample into a folder: in.h5:/images, and a layer for it in weights.h5:/w and /b."""

import argparse
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

IMAGES, CHANNELS, HEIGHT, WIDTH = 4, 32, 190, 250
FILTERS = 48
TITLE = "hpcwino sample"


def rings(random: np.random.Generator) -> NDArray[np.float32]:
    """Noisy rings around a random point. Their spacing changes from channel to channel."""
    y, x = np.ogrid[:HEIGHT, :WIDTH]
    radius = np.hypot(y - random.uniform(0, HEIGHT), x - random.uniform(0, WIDTH))
    spacing = np.linspace(3, 12, CHANNELS)[:, None, None]
    noise = random.normal(0, 0.2, (CHANNELS, HEIGHT, WIDTH))
    return np.asarray(np.cos(radius / spacing) + noise, np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    arrays = {
        "in.h5": {"images": np.stack([rings(random) for _ in range(IMAGES)])},
        "weights.h5": {
            "w": random.normal(0, (9 * CHANNELS) ** -0.5, (FILTERS, CHANNELS, 3, 3)).astype(np.float32),
            "b": random.normal(0, 0.1, FILTERS).astype(np.float32),
        },
    }
    for name, datasets in arrays.items():
        if _is_foreign(folder / name):
            parser.error(f"{folder / name} exists and is not an earlier sample. Choose another folder.")
        with h5py.File(folder / name, "w") as file:
            file.attrs["title"] = TITLE
            file.update(datasets)


def _is_foreign(path: Path) -> bool:
    if not path.exists() or not h5py.is_hdf5(path):
        return path.exists()
    with h5py.File(path) as file:
        return str(file.attrs.get("title")) != TITLE


if __name__ == "__main__":
    main()
