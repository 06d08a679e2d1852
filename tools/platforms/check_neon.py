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
PRODUCTS = re.compile(r"(?:enter_neon::<\w+::cpu::[\w:]*((?:tile|compressed)::.*)>|multiplier::(neon::.*enter.*))")
# The rows and the vectors of whole tiles. Others take what is left at the edges of a matrix.
WHOLE_TILE = re.compile(r"<(6, [34]|8, 2)\b")
# Their main loops have at least so many multiply-adds, and loops with fewer than the second are not read.
MAIN_LOOP = 64
SHORT_LOOP = 8
BRANCH = re.compile(r"b|b\.\w+|[ct]bn?z")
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
    for name, body in re.findall(r"^\w+ <(.*)>:\n((?:.+\n)+)", listing, re.MULTILINE):
        if kernel := PRODUCTS.search(name):
            lines = re.findall(r"^ *(\w+):\t(\S+)\t?(.*)", body, re.MULTILINE)
            code = [Instruction(int(address, 16), op, operands) for address, op, operands in lines]
            yield re.sub(r" as .*::Dot", "", kernel[1] or kernel[2]), code


def inner_loops(code: list[Instruction]) -> Iterator[list[Instruction]]:
    """The loops that multiply, and hold no other loop. One with many branches is for a row's last few weights."""
    spans = []
    for instruction in code:
        target = re.search(r"(\w+) <", instruction.operands)
        if target and BRANCH.fullmatch(instruction.name):
            spans.append((int(target[1], 16), instruction.address))
    spans = [(start, end) for start, end in spans if code[0].address <= start <= end]
    for start, end in spans:
        if not any(start <= other[0] and other[1] < end for other in spans):
            loop = [instruction for instruction in code if start <= instruction.address <= end]
            branches = sum(bool(BRANCH.fullmatch(instruction.name)) for instruction in loop)
            if branches < 8 and sum(instruction.name in MULTIPLY_ADDS for instruction in loop) >= SHORT_LOOP:
                yield loop


def main(executable: str) -> None:
    faults = []
    whole_tiles = 0
    for name, code in sorted(routines(executable), key=lambda routine: routine[0]):
        for loop in inner_loops(code):
            products = [instruction for instruction in loop if instruction.name in MULTIPLY_ADDS]
            loads = sum(instruction.vectors_moved() for instruction in loop if instruction.name.startswith("ld"))
            spills = sum(instruction.vectors_moved() for instruction in loop if "[sp" in instruction.operands)
            line = f"{name}: {len(products)} {products[0].name}, {loads} loads, {spills} spilled"
            by_lane = [instruction for instruction in products if instruction.operands.endswith("]")]
            is_whole = bool(WHOLE_TILE.search(name)) and len(by_lane) >= MAIN_LOOP
            whole_tiles += is_whole
            if is_whole:
                print(line)
            if spills > 0 or (is_whole and len(products) < 4 * loads):
                faults.append(line)
    if whole_tiles == 0:
        faults.append("There is no whole tile.")
    if faults:
        sys.exit("\n".join(["Faults:", *faults]))


if __name__ == "__main__":
    main(sys.argv[1])
