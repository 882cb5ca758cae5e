"""Deliberate faults in the kernels, each with a test that must notice it. trust_broken_kernels.sh runs this.

`plant` puts all of them into the current folder's sources, behind a switch, so that one build is enough.
`check` turns them on one at a time.
"""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Breakage(NamedTuple):
    name: str
    right: str  # an expression that occurs once in the C sources, white space aside
    wrong: str
    test: str


EDGES = "robustness/test_tile_edges.py::"
PROPERTIES = "robustness/test_promise_properties.py::"
SMALL_SHAPES = EDGES + "test_every_small_shape_fills_out_and_nothing_around_it"
SCALES = "test_products.py::test_each_scale_meets_its_own_block"

BREAKAGES = [
    Breakage("the tail of K is dropped", "fb_ceil_div(length, FB_STEP)", "length / FB_STEP", SMALL_SHAPES),
    Breakage(
        "the tail of N is stored whole",
        "fb_columns_in(product, panel, panels) / FB_PANEL",
        "panels",
        SMALL_SHAPES,
    ),
    Breakage(
        "the plain kernel's edge is too wide",
        "p->cols > MOST_EDGE_COLS",
        "p->cols > MOST_EDGE_COLS + 2",
        EDGES + "test_many_rows_by_a_small_matrix_fill_out_and_nothing_around_it",
    ),
    Breakage(
        "short rows overrun the end of `out`",
        "fb_div(FB_PANEL - 1, n)",
        "0",
        EDGES + "test_rows_of_out_that_lie_end_to_end_leave_what_follows_them",
    ),
    Breakage(
        "a row's overlap is amplified twice",
        "amplify_lanes(only_copies, rest, cols, factor, to + last, peaks)",
        "amplify_lanes(only_copies, load_lanes(4, from + last, cols), cols, factor, to + last, peaks)",
        EDGES + "test_ragged_rows_are_amplified_once",
    ),
    Breakage(
        "quads drop an odd k",
        "p->depth & 1",
        "0",
        "robustness/test_few_columns.py::test_sums_keep_the_stated_order",
    ),
    Breakage(
        "a lone column counts its overlap twice",
        "4 - p->depth % 4",
        "0",
        "robustness/test_few_columns.py::test_one_short_column_takes_each_row_by_itself",
    ),
    Breakage(
        "a K of a few gives every panel the first one's bias",
        "row_at(p->addend, 0, panel)",
        "p->addend.data",
        "robustness/test_storing_results.py::test_a_bias_alone_is_added_to_the_finished_sums",
    ),
    Breakage(
        "the plain kernel's blocks share the first scale",
        "sums->scales.data += sums->scales.row_stride",
        "0",
        "robustness/test_few_columns.py::test_blocks_in_tiles_of_every_size_stay_within_out",
    ),
    Breakage(
        "a stack starts each tile from the first one's sums",
        "rows * tile->addend.stride",
        "0",
        EDGES + "test_stacks_of_tall_tiles_fill_out_and_nothing_around_it",
    ),
    Breakage(
        "spread panels are finished as if they lay side by side",
        "first + group + i * groups",
        "first + group * FB_GROUP + i",
        EDGES + "test_float32_from_memory_fills_out_and_nothing_around_it",
    ),
    Breakage(
        "segments of different lengths are taken abreast",
        "segments[i].steps != segments->steps",
        "false",
        EDGES + "test_one_row_by_a_lone_panel_gives_the_bits_of_a_batch",
    ),
    Breakage(
        "a few rows drop the chunks after the last fold",
        "whole % 4",
        "0",
        "robustness/test_few_rows.py::test_every_weight_counts_once_and_nothing_else_is_touched",
    ),
    Breakage(
        "a mirrored product gives every slab the first one's bias",
        "fb_load_bias(worker, first, panels)",
        "fb_load_bias(worker, 0, panels)",
        "robustness/test_column_major_results.py::test_blocks_and_slabs_add_to_each_element_once",
    ),
    Breakage(
        "joined rows repeat too little of the bias",
        "done < FB_PANEL * cols",
        "done < FB_PANEL / 2 * cols",
        "robustness/test_short_result_rows.py::test_every_width_meets_its_own_bias_and_stays_within_out",
    ),
    Breakage(
        "the tail of a narrow column is counted twice",
        "15u - depth % 16",
        "14u - depth % 16",
        "test_narrow_matrices.py::test_products_on_both_sides_of_each_limit",
    ),
    Breakage(
        "a narrow column's short rest becomes a piece of its own",
        "d->depth - FB_PANEL",
        "d->depth - 1",
        "test_narrow_matrices.py::test_long_rows_have_the_same_bits_in_a_batch_as_alone",
    ),
    Breakage(
        "a narrow column's later blocks are all taken to be the shortest",
        "blocks->length",
        "FB_TUNED_BLOCK",
        "test_narrow_matrices.py::test_each_block_takes_its_own_scale",
    ),
    Breakage(
        "both passes of a trio mask their tails alike",
        "mask + lane",
        "mask",
        "test_narrow_matrices.py::test_rows_taken_in_threes_have_the_same_bits_as_alone",
    ),
    Breakage(
        "the tail of a run is read too far",
        "memcpy(padded, source, (size_t)(count * size))",
        "memcpy(padded, source, (size_t)(count * size + 1))",
        "robustness/test_array_placement.py::test_a_product_stays_within_a_bias_and_out",
    ),
    Breakage(
        "the padding of `a` is not cleared",
        "copy[row * slab->stride + col] = -0.0f",
        "0",
        EDGES + "test_scratch_from_one_call_never_reaches_the_next",
    ),
    Breakage(
        "a row that runs on lends the next one's values to a scale",
        "open.left >= cols && !p->run_on_lines",
        "open.left >= cols",
        "test_packing_shapes.py::test_quantizing_small_and_thin_matrices",
    ),
    Breakage(
        "a block's scale reaches one column too far",
        "at.left >= FB_PANEL",
        "at.left >= FB_PANEL - 1",
        EDGES + "test_a_block_may_end_at_any_column_of_a_panel",
    ),
    Breakage(
        "a chunk's segments share the first scale",
        "scale_row++",
        "0",
        SCALES,
    ),
    Breakage(
        "the largest code of e5m2fnuz is read as NaN",
        "limits.max_code = format->max_code",
        "limits.max_code = format->max_code - (type == FB_E5M2FNUZ)",
        "test_codes.py::test_every_code_as_an_activation",
    ),
    Breakage(
        "a decoder loses the last bit of e4m3",
        "halves_splat(0xbf80)",
        "halves_splat(0xbf00)",
        "test_codes.py::test_every_finite_fp8_code_through_every_decoder",
    ),
    Breakage(
        "NaN is put back into the wrong panel",
        "b->nan_columns[panel + i]",
        "b->nan_columns[panel]",
        "test_codes.py::test_nan_and_infinity_touch_no_other_row_or_column",
    ),
    Breakage(
        "`out` is read when beta is 0",
        "e.beta != 0",
        "1",
        EDGES + "test_with_beta_zero_nan_in_out_never_reaches_the_result",
    ),
    Breakage(
        "float64 is rounded twice",
        "((uint64_t)1 << 40) - 1",
        "0",
        "robustness/test_awkward_numbers.py::test_float64_is_rounded_once",
    ),
    Breakage(
        "segments are summed in another order",
        "!(k & (chunk - 1)) || k == depth",
        "k == depth",
        PROPERTIES + "test_every_kernel_set_sums_chunks_and_blocks_in_the_stated_order",
    ),
]

SWITCH = """
#include <stdlib.h>
static int breakage;
__attribute__((constructor)) static void choose_breakage(void) {
    breakage = getenv("FBGEMM_BREAKAGE") ? atoi(getenv("FBGEMM_BREAKAGE")) : 0;
}
#define FB_COMPILER_H
"""


def plant():
    paths = [*Path("csrc").glob("*.c"), *Path("include").rglob("*.h")]
    sources = {path: path.read_text() for path in paths if "amx" not in path.name}  # which few CPUs can run
    for number, (name, right, wrong, _) in enumerate(BREAKAGES, 1):
        pattern = re.compile(r"\s*".join(map(re.escape, right.split())))
        places = [path for path, text in sources.items() for _ in pattern.finditer(text)]
        if len(places) != 1:
            sys.exit(f"ci/breakages.py, '{name}': `{right}` occurs {len(places)} times, not once; update it")
        sources[places[0]] = pattern.sub(
            f"(breakage == {number} ? ({wrong}) : ({right}))", sources[places[0]]
        )
    common = Path("include/compiler.h")
    sources[common] = sources[common].replace("#define FB_COMPILER_H\n", SWITCH)
    for path, text in sources.items():
        path.write_text(text)


def run_tests(number, tests):
    command = [sys.executable, "-m", "pytest", "-qx", "--tb=line", *(f"tests/{test}" for test in tests)]
    return subprocess.run(
        command, env=os.environ | {"FBGEMM_BREAKAGE": str(number)}, capture_output=True, text=True
    )


def check():
    intact = run_tests(0, sorted({breakage.test for breakage in BREAKAGES}))
    if intact.returncode:
        sys.exit(f"the tests fail with nothing broken:\n{intact.stdout}{intact.stderr}")
    missed = 0
    for number, breakage in enumerate(BREAKAGES, 1):
        is_noticed = run_tests(number, [breakage.test]).returncode in (1, -signal.SIGSEGV)
        print("noticed:" if is_noticed else "MISSED: ", breakage.name, flush=True)
        missed += not is_noticed
    sys.exit(f"{missed} of {len(BREAKAGES)} breakages went unnoticed" if missed else 0)


if __name__ == "__main__":
    {"plant": plant, "check": check}[sys.argv[1]]()
