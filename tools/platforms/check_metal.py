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
THREADGROUP_ALIGNMENT = 16

# MoltenVK's settings on macOS 13. It binds buffers one by one, or else through an argument buffer.
SETTINGS = ["--msl", "--msl-version", "30000", "--msl-fixed-subgroup-size", "32", "--msl-texture-buffer-native"]
SCALAR_BYTES = {"bool": 1, "char": 1, "half": 2, "short": 2, "float": 4, "int": 4, "long": 8}

# SPIR-V's numbers.
HEADER_WORDS = 5
INTEGER_MULTIPLY = 132
SIGNED_DOT = 4450
EXECUTION_MODE = 16
TYPE_FLOAT = 22
LOCAL_SIZE = 17
SIGNED_ZERO_INF_NAN_PRESERVE = 4461


@dataclass
class Needs:
    buffers: int
    threadgroup_bytes: int
    threads: int


def instructions_of(shader: Path) -> list[list[int]]:
    """The header, and then each instruction's words. The first of those holds its length and its opcode."""
    words = [word for (word,) in struct.iter_unpack("<I", shader.read_bytes())]
    instructions = [words[:HEADER_WORDS]]
    at = HEADER_WORDS
    while at < len(words):
        length = words[at] >> 16
        instructions.append(words[at : at + length])
        at += length
    return instructions


def operands_of(shader: Path, opcode: int) -> list[list[int]]:
    return [words[1:] for words in instructions_of(shader)[1:] if words[0] & 0xFFFF == opcode]


def without_dot_products(shader: Path) -> Path:
    """A copy that multiplies two words where the shader takes the dot product of their bytes.

    A SPIRV-Cross from before 2024, as in Debian 12, lacks that instruction, and so can check only the rest.
    A MoltenVK of that age does not offer it, and is never sent it.
    """
    words, *instructions = instructions_of(shader)
    for instruction in instructions:
        if instruction[0] & 0xFFFF == SIGNED_DOT:
            words += [5 << 16 | INTEGER_MULTIPLY, *instruction[1:5]]
        else:
            words += instruction
    copy = shader.with_suffix(".no-dots")
    copy.write_bytes(struct.pack(f"<{len(words)}I", *words))
    return copy


def translate(shader: Path, *options: str) -> str:
    result = subprocess.run(["spirv-cross", shader, *SETTINGS, *options], capture_output=True, text=True)
    # It leaves a comment for an instruction that it does not know.
    unknown = re.search(r"// unimplemented.*", result.stdout)
    if result.returncode != 0 or unknown:
        raise ValueError(unknown[0] if unknown else result.stderr.strip())
    return result.stdout


def round_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple


def element_bytes(declaration: str, source: str) -> int:
    """A struct's members each count as much as its widest, which is at least what Metal's padding gives."""
    if element := re.search(rf"\b(?:atomic_)?u?({'|'.join(SCALAR_BYTES)})([234]?)\b", declaration):
        lanes = {"": 1, "2": 2}.get(element[2], 4)
        return SCALAR_BYTES[element[1]] * lanes
    for name, body in re.findall(r"^struct (_\d+)\n{([^}]*)}", source, re.MULTILINE):
        if re.search(rf"\b{name}\b", declaration):
            members = [bytes_of(member, source) for member in body.split(";")[:-1]]
            return len(members) * max(members)
    raise ValueError(f"the size of `{declaration}` is unknown")


def bytes_of(declaration: str, source: str) -> int:
    """Of a variable such as `spvUnsafeArray<float4, 256> tile` or `half tile[16][17]`."""
    count = math.prod(int(length) for length in re.findall(r"(?:, |\[)(\d+)", declaration))
    return count * element_bytes(declaration, source)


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
    variables = re.findall(r"^ +threadgroup ([^;=]+);", kernel, re.MULTILINE)
    needs = Needs(
        buffers=len(re.findall(r"\[\[buffer\(", kernel)),
        threadgroup_bytes=sum(round_up(bytes_of(variable, source), THREADGROUP_ALIGNMENT) for variable in variables),
        threads=next(math.prod(mode[1:]) for mode in modes if mode[0] == LOCAL_SIZE),
    )
    if needs.buffers > MAX_BUFFERS or needs.threadgroup_bytes > MAX_THREADGROUP_BYTES or needs.threads > MAX_THREADS:
        raise ValueError(f"{needs} is past Apple's limits")
    return needs


def translates(shader: Path) -> bool:
    try:
        translate(shader)
    except ValueError:
        return False
    return True


def main(folder: Path) -> None:
    shaders = sorted(folder.glob("*.spv"))
    with_dots = [shader for shader in shaders if operands_of(shader, SIGNED_DOT)]
    if with_dots and not any(map(translates, with_dots)):
        print(f"This SPIRV-Cross has no dot products of bytes, so {len(with_dots)} shaders are checked without them.")
        shaders = [without_dot_products(shader) if shader in with_dots else shader for shader in shaders]
    passed = []
    faults = []
    for shader in shaders:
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
