"""Reads the tiles' inner loops in the compilers' output, since most CPUs cannot be timed here.

Fails if a loop calls a function or spills its sums, or if llvm-mca finds a dense tile or a decoder too slow.
It reads the objects in the folder of a build, or else has clang compile them.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from setup import core_flags  # noqa: E402

# Extensions also get Python's own flags. Those make signed overflow wrap, which changes what is spilled.
CLANG = ["clang-19", "-c", "-fPIC", "-fwrapv", f"-I{ROOT}/include"]
# The architecture, llvm-mca's model, and the FMAs that it starts in a cycle.
SETS = {
    "avx2": ("x86_64", "skylake", 2),
    "avx512": ("x86_64", "skylake-avx512", 2),
    "avx512_vbmi": ("x86_64", "icelake-server", 2),
    "avx512_bf16": ("x86_64", "sapphirerapids", 2),
    "neon": ("aarch64", "neoverse-v2", 4),
}
BORROW_FLOAT32 = {"avx512_vbmi", "avx512_bf16"}

MULTIPLY = re.compile(r"v(fmadd|dpbf16)|fmla")
STORE = re.compile(r"vmov\w+\s+%[xyz]mm\d+, .*\(|st[rpu]\w*\s+[qds]\d")
X86_STORE_OFF_THE_STACK = re.compile(r"vmov\w+\s+%[xyz]mm\d+, [^(]*\((?!%r[sb]p\))")
ARM_STORE_OFF_THE_STACK = re.compile(r"st[rpu]\w*\s+[qds]\d[^[]*\[(?!sp|x29)")
CONVERSION_FROM_MEMORY = re.compile(r"vcvtph2ps\s+[^%]*\(")
BRANCH = re.compile(r"(?:j\w+|b\.?(?:ne|eq|lt|gt|le|ge|lo|hi)?|[ct]bn?z)\s+(?:.*, )?0x(\w+)")
WIDENING_ROWS = 4
LEAST_DENSE_SHARE = 0.95
# For one row of e4m3fn, which waits for decoding: the weights in a vector, and the fewest in a cycle.
ONE_ROW_PACES = {"neon": (4, 4.7)}
MOST_SPILLS_PER_MULTIPLY = 1 / 16
# A spilled sum takes about this long to come back, so it would set the pace of any briefer loop.
RELOAD_CYCLES = 12
MOST_INSTRUCTIONS_PER_CYCLE = 8
# These loops store their results, so only a store to the stack is a spill.
STORE_SUMS_AT_ONCE = ("plain", "column", "in_order", "held_panels")


class Loop(NamedTuple):
    decoder: str
    instructions: list[str]

    def __str__(self):
        return f"{self.decoder}: {self.count(MULTIPLY)} multiplies, {self.spills} spills"

    def count(self, pattern):
        return sum(bool(re.match(pattern, instruction)) for instruction in self.instructions)

    @property
    def spills(self):
        """Stores, apart from those of staged halves, of widened or paired operands, and of finished sums."""
        stores = self.count(STORE)
        if self.decoder.startswith(("shallow_", "strands")) or self.decoder in STORE_SUMS_AT_ONCE:
            stores -= self.count(X86_STORE_OFF_THE_STACK)
        if self.decoder == "strands":
            stores -= self.count(ARM_STORE_OFF_THE_STACK)
        if self.decoder == "pairing" and self.count("prefetch"):
            stores -= 1
        follows_in_relay = self.decoder.endswith("_in_relay") and not self.count(r"v?p?and")
        if "_HALF" in self.decoder and not follows_in_relay:  # each store serves two conversions
            stores -= self.count(CONVERSION_FROM_MEMORY) // 2
        if self.decoder.endswith("_and_widen"):  # Arm's `stp` keeps two
            stores += self.count(r"stp\s+[qds]") - self.count(MULTIPLY) // WIDENING_ROWS
        return stores

    def spills_too_much(self, peak):
        multiplies = self.count(MULTIPLY)
        busiest = max(multiplies, self.count("vcvtpd2ps"))  # no CPU starts more of those than of FMAs
        cycles = max(busiest / peak, len(self.instructions) / MOST_INSTRUCTIONS_PER_CYCLE)
        return self.spills > (0 if cycles < RELOAD_CYCLES else multiplies * MOST_SPILLS_PER_MULTIPLY)


def inner_loops(path):
    """The backward branches of the tiles that enclose multiplications, and no other branch or return."""
    listing = subprocess.check_output(["llvm-objdump-19", "-d", "--no-show-raw-insn", path], text=True)
    for decoder, code in re.findall(r"^\w+ <multiply_(.+)>:\n((?:.+\n)+)", listing, re.M):
        places, instructions = {}, []
        for address, text in re.findall(r"^ *(\w+):\s+(.+?)\s*(?:<|# |//|$)", code, re.M):
            places[address] = len(instructions)
            branch = BRANCH.fullmatch(text)
            if branch and branch[1] in places:
                loop = Loop(decoder, instructions[places[branch[1]] :])
                if loop.count(MULTIPLY):
                    yield loop
            if branch or text.startswith("ret"):
                places.clear()
            elif not text.startswith("nop"):
                instructions.append(text)


def modelled_cycles(loops, architecture, cpu):
    regions = "".join(
        "# LLVM-MCA-BEGIN\n" + "\n".join(loop.instructions) + "\n# LLVM-MCA-END\n" for loop in loops
    )
    command = [
        "llvm-mca-19",
        f"-mtriple={architecture}",
        f"-mcpu={cpu}",
        "-iterations=100",
        "-all-views=0",
        "-summary-view",
    ]
    report = subprocess.run(command, input=regions, stdout=subprocess.PIPE, text=True, check=True).stdout
    return zip(
        loops, [int(cycles) / 100 for cycles in re.findall(r"Total Cycles:\s+(\d+)", report)], strict=True
    )


def share_of_peak(loops, kernel, name):
    """That of the kernel's largest loop."""
    architecture, cpu, peak = SETS[name]
    timed = modelled_cycles([loop for loop in loops if loop.decoder == kernel], architecture, cpu)
    return max((loop.count(MULTIPLY), loop.count(MULTIPLY) / peak / cycles) for loop, cycles in timed)[1]


def compiled_by_clang(name):
    architecture, source = SETS[name][0], ROOT / f"csrc/isa_{name}.c"
    flags = core_flags(str(source), "unix", f"linux-{architecture}")
    subprocess.run([*CLANG, f"--target={architecture}-linux-gnu", *flags, source], check=True)
    return f"isa_{name}.o"


def check(name, path, prints_all):
    architecture, cpu, peak = SETS[name]
    loops = list(inner_loops(path))
    if not loops:
        return [f"{name}: found no loops in {path}"]
    if prints_all:
        for loop, cycles in modelled_cycles(loops, architecture, cpu):
            print(f"    {loop}, {cycles:.1f} cycles")

    faults = [str(loop) for loop in loops if loop.count(r"call|bl\s") or loop.spills_too_much(peak)]
    spilling = sum(bool(loop.spills) for loop in loops)
    verdict = f"{name}: {spilling} of {len(loops)} loops spill"
    if name not in BORROW_FLOAT32:
        kernels = ["F32_stack", "F32_tower"] if name == "avx512" else ["F32_stack"]
        dense_share = min(share_of_peak(loops, kernel, name) for kernel in kernels)
        verdict += f"; float32 at {dense_share:.0%} on {cpu}"
        if dense_share < LEAST_DENSE_SHARE:
            faults.append("the largest float32 tile is far below the peak")
    if name in ONE_ROW_PACES:
        lanes, least_pace = ONE_ROW_PACES[name]
        rows = modelled_cycles(
            [loop for loop in loops if loop.decoder == "E4_SHIFT_one_row"], architecture, cpu
        )
        pace = min(lanes * loop.count(MULTIPLY) / cycles for loop, cycles in rows)
        verdict += f"; one row of e4m3fn at {pace:.1f} weights a cycle"
        if pace < least_pace:
            faults.append("one row of e4m3fn decodes too slowly")
    print(verdict)
    return [f"{name}: {fault}" for fault in faults]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("architecture", choices=["x86_64", "aarch64"])
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--all", action="store_true", help="print every loop")
    options = parser.parse_args()
    faults = []
    for name in [name for name in SETS if SETS[name][0] == options.architecture]:
        (path,) = options.folder.rglob(f"isa_{name}.o*") if options.folder else [compiled_by_clang(name)]
        faults += check(name, path, options.all)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
