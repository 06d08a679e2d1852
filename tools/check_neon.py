"""Reads the inner loops of the NEON kernels in an Arm executable, which must have Rust's v0 symbols.

No loop that multiplies may keep a vector on the stack, and a whole tile must make four multiply-adds a load.
A load is one register's, so `ldp` counts as two.

    check_neon.py EXECUTABLE
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

MULTIPLY_ADDS = {"fmla", "sdot", "udot", "bfdot", "smlal", "smlal2"}
# The kernels of products, which take nearly all of a model's time.
PRODUCTS = re.compile(r"cpu::(tile|compressed|int8|bf16)\w*::")
# A loop with this many multiply-adds by lane is that of a whole tile.
WHOLE_TILE = 64
VECTOR = re.compile(r"\b[qdsv]\d+\b")


@dataclass
class Instruction:
    address: int
    name: str
    operands: str

    def vectors_moved(self) -> int:
        is_transfer = re.fullmatch(r"(ld|st)(r|ur|p|[1-4]r?)", self.name)
        return len(VECTOR.findall(self.operands)) if is_transfer else 0


def routines(executable: str) -> Iterator[tuple[str, list[Instruction]]]:
    command = ["aarch64-linux-gnu-objdump", "--disassemble", "--demangle", "--no-show-raw-insn", executable]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    for name, body in re.findall(r"^\w+ <\S*enter_neon::<(.*)>>:\n((?:.+\n)+)", listing, re.MULTILINE):
        lines = re.findall(r"^ *(\w+):\t(\S+)\t?(.*)", body, re.MULTILINE)
        yield name, [Instruction(int(address, 16), op, operands) for address, op, operands in lines]


def inner_loops(code: list[Instruction]) -> Iterator[list[Instruction]]:
    """The loops that multiply, and hold no other loop."""
    spans = []
    for instruction in code:
        target = re.search(r"(\w+) <", instruction.operands)
        if target and re.fullmatch(r"b|b\.\w+|[ct]bn?z", instruction.name):
            spans.append((int(target[1], 16), instruction.address))
    spans = [(start, end) for start, end in spans if code[0].address <= start <= end]
    for start, end in spans:
        if not any(start <= other[0] and other[1] < end for other in spans):
            loop = [instruction for instruction in code if start <= instruction.address <= end]
            if any(instruction.name in MULTIPLY_ADDS for instruction in loop):
                yield loop


def main(executable: str) -> None:
    faults = []
    whole_tiles = 0
    for name, code in sorted(routines(executable), key=lambda routine: routine[0]):
        if not PRODUCTS.search(name):
            continue
        for loop in inner_loops(code):
            products = [instruction for instruction in loop if instruction.name in MULTIPLY_ADDS]
            loads = sum(instruction.vectors_moved() for instruction in loop if instruction.name.startswith("ld"))
            spills = sum(instruction.vectors_moved() for instruction in loop if "[sp" in instruction.operands)
            line = f"{name.split('cpu::')[1]}: {len(products)} {products[0].name}, {loads} loads, {spills} spilled"
            by_lane = [instruction for instruction in products if instruction.operands.endswith("]")]
            is_whole = "tile::" in name and len(by_lane) >= WHOLE_TILE
            whole_tiles += is_whole
            print(line)
            if spills > 0 or (is_whole and len(products) < 4 * loads):
                faults.append(line)
    if whole_tiles == 0:
        faults.append("There is no whole tile.")
    if faults:
        sys.exit("\n".join(["Faults:", *faults]))


if __name__ == "__main__":
    main(sys.argv[1])
