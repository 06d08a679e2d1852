// What the matrix kernels share: a workgroup's place, loads of four elements from each operand, and the
// store of four sums. A load past the depth gives zeros. Rows and columns past the edge repeat the last ones.
// In a product of bytes, an element is a word that holds four neighbours along the depth.

#include "bindings"
#if not is_split
#include "epilogue"
#endif

#set element = "u32" if form == "bytes" else "f16" if has_f16_tiles else type
alias Quad = vec4<${element}>;
alias Sums = vec4<${type}>;

fn add_products(sums: Sums, a: ${element}, b: Quad) -> Sums {
#if form == "bytes"
    return sums + vec4(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y), dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
#else
    return sums + ${type}(a) * Sums(b);
#endif
}

struct Job {
    batch: i32,
    row: i32,
    column: i32,
    split: i32,
    // The part of the depth.
    start: i32,
    end: i32,
    is_spare: bool,
}

// Neighbouring workgroups go along a row of tiles, so that they share the left operand in the cache.
fn job_of(group: i32) -> Job {
    let across = quotient(${n} + ${tile.columns - 1}, ${tile.columns});
    let down = quotient(p.m + ${tile.rows - 1}, ${tile.rows});
    let band = quotient(group, across);
    let matrix = quotient(band, down);
    let part = quotient(matrix, p.batches);
    let start = part * p.split_depth;
    let end = min(start + p.split_depth, ${k});
    let row = (band - matrix * down) * ${tile.rows};
    return Job(matrix - part * p.batches, row, (group - band * across) * ${tile.columns}, part, start, end, start >= end);
}

#include "left"
#include "octets" if in_octets else "right"

#if is_split
alias Destination = i32;

fn destination(job: Job, row: i32) -> Destination {
    return ((job.split * p.batches + job.batch) * p.m + job.row + row) * ((${n} + 3) >> 2u);
}

fn store(job: Job, row: Destination, column: i32, sums: Sums) {
    if job.column + column < ${n} {
        partial[row + ((job.column + column) >> 2u)] = sums;
    }
}
#else
alias Destination = Places;

fn destination(job: Job, row: i32) -> Destination {
    return locate(${"" if is_grouped else "job.batch * p.m + "}job.row + row);
}

// Groups lie side by side in the output.
fn first_output_column(job: Job) -> i32 {
#if is_grouped
    return job.batch * ${n};
#else
    return 0;
#endif
}

fn store(job: Job, row: Destination, column: i32, sums: Sums) {
    let first = job.column + column;
#for i in range(0, 4, width)
    if first + ${i} < ${n} {
#if width == 4
        finish(row, first_output_column(job) + first, sums);
#else
        finish(row, first_output_column(job) + first + ${i}, sums[${i}]);
#endif
    }
#endfor
}
#endif
