#!/usr/bin/env python3
"""Writes the codebooks of GGUF's IQ formats for the engine, from the `gguf` package.

Each entry is 16 bits, little-endian: the rank of each of its elements among the codebook's levels, lowest bits first.
"""

from pathlib import Path

import numpy as np
from gguf import quants

TARGET = Path(__file__).parents[2] / "src/rust/engine/src/ops/quantized/gguf/codebooks.bin"
FORMATS = [quants.IQ2_XXS, quants.IQ2_XS, quants.IQ2_S, quants.IQ3_XXS, quants.IQ3_S, quants.IQ1_S]


def entries(grid: np.ndarray) -> bytes:
    elements = grid.shape[-1]
    ranks = np.searchsorted(np.unique(grid), grid.reshape(-1, elements))
    return (ranks << np.arange(0, 16, 16 // elements)).sum(axis=1).astype("<u2").tobytes()


def main() -> None:
    for kind in FORMATS:
        kind.init_grid()
    TARGET.write_bytes(b"".join(entries(kind.grid) for kind in FORMATS))


if __name__ == "__main__":
    main()
