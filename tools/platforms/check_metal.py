"""Translates each shader in a folder to Metal's language, as MoltenVK does, and holds it against Apple's limits.

    check_metal.py FOLDER

`VULKONNX_SHADER_DIR` makes the engine fill such a folder.
"""

import math
import re
import struct
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# From Apple's Metal feature set tables, for every GPU since the M1.
MAX_BUFFERS = 31
MAX_THREADGROUP_BYTES = 32 * 1024
MAX_THREADS = 1024

# MoltenVK's settings on macOS 13. It binds buffers one by one, or else through an argument buffer.
SETTINGS = ["--msl", "--msl-version", "30000", "--msl-fixed-subgroup-size", "32", "--msl-texture-buffer-native"]
SCALAR_BYTES = {"bool": 1, "char": 1, "half": 2, "short": 2, "float": 4, "int": 4, "long": 8}

# SPIR-V's numbers.
EXECUTION_MODE = 16
TYPE_FLOAT = 22
LOCAL_SIZE = 17
SIGNED_ZERO_INF_NAN_PRESERVE = 4461


@dataclass
class Needs:
    buffers: int
    threadgroup_bytes: int
    threads: int


def operands_of(shader: Path, opcode: int) -> list[list[int]]:
    words = [word for (word,) in struct.iter_unpack("<I", shader.read_bytes())]
    found = []
    at = 5
    while at < len(words):
        length = words[at] >> 16
        if words[at] & 0xFFFF == opcode:
            found.append(words[at + 1 : at + length])
        at += length
    return found


def translate(shader: Path, *options: str) -> str:
    result = subprocess.run(["spirv-cross", shader, *SETTINGS, *options], capture_output=True, text=True)
    # It leaves a comment for an instruction that it does not know.
    unknown = re.search(r"// unimplemented.*", result.stdout)
    if result.returncode != 0 or unknown:
        raise ValueError(unknown[0] if unknown else result.stderr.strip())
    return result.stdout


def bytes_of(declaration: str) -> int:
    """Of a variable such as `spvUnsafeArray<float4, 256> tile` or `half tile[16][17]`. Metal aligns each to 16."""
    element = re.search(rf"\b(?:atomic_)?u?({'|'.join(SCALAR_BYTES)})([234]?)\b", declaration)
    if not element:
        raise ValueError(f"the size of `{declaration}` is unknown")
    lanes = {"": 1, "2": 2}.get(element[2], 4)
    count = math.prod(int(length) for length in re.findall(r"(?:, |\[)(\d+)", declaration))
    return math.ceil(SCALAR_BYTES[element[1]] * lanes * count / 16) * 16


def examine(shader: Path) -> Needs:
    translate(shader, "--msl-argument-buffers")
    source = translate(shader)
    if re.search(r"\bdouble[234]?\b", source):
        raise ValueError("Metal has no doubles")
    modes = [operands[1:] for operands in operands_of(shader, EXECUTION_MODE)]
    for operands in operands_of(shader, TYPE_FLOAT):
        if [SIGNED_ZERO_INF_NAN_PRESERVE, operands[1]] not in modes:
            raise ValueError(f"it does not ask to keep NaN in floats of {operands[1]} bits")
    kernel = source[source.index("\nkernel ") :]
    needs = Needs(
        buffers=len(re.findall(r"\[\[buffer\(", kernel)),
        threadgroup_bytes=sum(map(bytes_of, re.findall(r"^ +threadgroup ([^;=]+);", kernel, re.MULTILINE))),
        threads=next(math.prod(mode[1:]) for mode in modes if mode[0] == LOCAL_SIZE),
    )
    if needs.buffers > MAX_BUFFERS or needs.threadgroup_bytes > MAX_THREADGROUP_BYTES or needs.threads > MAX_THREADS:
        raise ValueError(f"{needs} is past Apple's limits")
    return needs


def main(folder: Path) -> None:
    passed = []
    faults = []
    for shader in sorted(folder.glob("*.spv")):
        try:
            passed.append(examine(shader))
        except ValueError as error:
            faults.append(f"{shader.name}: {error}")
    if faults or not passed:
        sys.exit("\n".join([*faults, f"{len(faults)} shaders failed, and {len(passed)} passed."]))
    print(
        f"{len(passed)} shaders pass, with at most {max(needs.buffers for needs in passed)} buffers,",
        f"{max(needs.threadgroup_bytes for needs in passed)} bytes of threadgroup memory",
        f"and {max(needs.threads for needs in passed)} threads.",
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
