"""Reads the tiles' inner loops in the compilers' output, since most CPUs cannot be timed here.

Fails if a loop calls a function or spills its sums, or if llvm-mca puts a dense tile far below the FMA peak.
With --all, prints every loop.
"""

import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from setup import core_flags  # noqa: E402

CLANG_CL = ["clang-cl-19", "--target=x86_64-pc-windows-msvc", "/clang:-masm=att", "/c", "/Faloops.s"]
# Extensions also get Python's own flags. Those make signed overflow wrap, which changes what GCC spills.
TO_FILE = ["-fPIC", "-fwrapv", "-S", "-o", "loops.s"]
COMPILERS = {
    "x86_64": {
        "gcc": ("unix", ["gcc", *TO_FILE]),
        "clang": ("unix", ["clang-19", *TO_FILE]),
        "clang-cl": ("msvc", [*CLANG_CL, "-Wno-unused-command-line-argument"]),
    },
    "aarch64": {
        "gcc": ("unix", ["aarch64-linux-gnu-gcc", *TO_FILE]),
        "clang": ("unix", ["clang-19", "--target=aarch64-linux-gnu", *TO_FILE]),
    },
}
# The architecture, llvm-mca's model, and the FMAs that it starts in a cycle.
# avx512_bf16 has all of avx512_vbmi.
SETS = {
    "avx2": ("x86_64", "skylake", 2),
    "avx512": ("x86_64", "skylake-avx512", 2),
    "avx512_bf16": ("x86_64", "sapphirerapids", 2),
    "neon": ("aarch64", "neoverse-v2", 4),
}
BORROW_FLOAT32 = {"avx512_bf16"}
ONLY_CLANG_CL_NEEDS = {"avx512_bf16": ["-mavx512vbmi", "-mavx512bf16"]}

MULTIPLY = re.compile(r"v(fmadd|dpbf16)|fmla")
STORE = re.compile(r"vmov\w+\s+%[xyz]mm\d+, .*\(|st[rpu]\w*\s+[qds]\d")
X86_STORE_OFF_THE_STACK = re.compile(r"vmov\w+\s+%[xyz]mm\d+, [^(]*\((?!%r[sb]p\))")
CONVERSION_FROM_MEMORY = re.compile(r"vcvtph2ps\s+[^%]*\(")
BRANCH = re.compile(r"(?:j\w+|b\.?(?:ne|eq|lt|gt|le|ge|lo|hi)?|[ct]bn?z)\s+(?:.*, )?(\.L\w+)")
WIDENING_ROWS = 4
LEAST_DENSE_SHARE = 0.85
MOST_SPILLS_PER_MULTIPLY = 1 / 16


class Loop(NamedTuple):
    decoder: str
    instructions: list[str]

    def __str__(self):
        return f"{self.decoder}: {self.count(MULTIPLY)} multiplies, {self.spills} spills"

    def count(self, pattern):
        return sum(bool(re.match(pattern, instruction)) for instruction in self.instructions)

    @property
    def spills(self):
        """Stores, apart from those of staged halves, of a widening tile's operands, and of shallow sums."""
        stores = self.count(STORE)
        if self.decoder in ("shallow", "plain"):  # the first may be inlined in the second
            stores -= self.count(X86_STORE_OFF_THE_STACK)
        follows_in_relay = self.decoder.endswith("_in_relay") and not self.count(r"v?p?and")
        if "_HALF" in self.decoder and not follows_in_relay:  # each store serves two conversions
            stores -= self.count(CONVERSION_FROM_MEMORY) // 2
        if self.decoder.endswith("_and_widen"):  # Arm's `stp` keeps two
            stores += self.count(r"stp\s+[qds]") - self.count(MULTIPLY) // WIDENING_ROWS
        return stores


def inner_loops(assembly):
    """The backward branches of the tiles that enclose multiplications, and no other branch or return."""
    decoder, labels, instructions = None, {}, []
    for line in assembly.splitlines():
        line = re.split(r"# |//", line)[0].strip().replace("@", "_")  # llvm-mca rejects clang-cl's names
        if label := re.fullmatch(r"([.\w]+):", line):
            labels[label[1]] = len(instructions)
            if not label[1].startswith("."):
                decoder = label[1].removeprefix("multiply_") if label[1].startswith("multiply_") else None
        elif line and not line.startswith((".", "#")):
            branch = BRANCH.fullmatch(line)
            if decoder and branch and branch[1] in labels:
                loop = Loop(decoder, instructions[labels[branch[1]] :])
                if loop.count(MULTIPLY) and not loop.count(BRANCH) and not loop.count("ret"):
                    yield loop
            instructions.append(line)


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


def check(name, compiler):
    architecture, cpu, peak = SETS[name]
    family, command = COMPILERS[architecture][compiler]
    source = ROOT / f"csrc/isa_{name}.c"
    flags = core_flags(str(source), family, f"any-{architecture}")
    flags += ONLY_CLANG_CL_NEEDS.get(name, []) if family == "msvc" else []
    subprocess.run(
        [*command, *flags, f"-I{ROOT}/include", *(["--"] * (family == "msvc")), source], check=True
    )
    loops = list(inner_loops(Path("loops.s").read_text()))

    if "--all" in sys.argv:
        for loop, cycles in modelled_cycles(loops, architecture, cpu):
            print(f"    {loop}, {cycles:.1f} cycles")

    faults = [
        str(loop)
        for loop in loops
        if loop.count(r"call|bl\s") or loop.spills > loop.count(MULTIPLY) * MOST_SPILLS_PER_MULTIPLY
    ]
    spilling = sum(bool(loop.spills) for loop in loops)
    verdict = f"{name}, {compiler}: {spilling} of {len(loops)} loops spill"
    if name not in BORROW_FLOAT32:
        stacks = modelled_cycles([loop for loop in loops if loop.decoder == "F32_stack"], architecture, cpu)
        _, dense_share = max(
            (loop.count(MULTIPLY), loop.count(MULTIPLY) / peak / cycles) for loop, cycles in stacks
        )
        verdict += f"; float32 at {dense_share:.0%} on {cpu}"
        if dense_share < LEAST_DENSE_SHARE:
            faults.append("the largest float32 tile is far below the peak")
    print(verdict)
    return [f"{name}, {compiler}: {fault}" for fault in faults]


if __name__ == "__main__":
    found = [
        fault for name in SETS for compiler in COMPILERS[SETS[name][0]] for fault in check(name, compiler)
    ]
    sys.exit("\n".join(found) or None)
