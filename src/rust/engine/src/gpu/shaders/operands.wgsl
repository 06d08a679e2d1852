// What the two matrix kernels share: a workgroup's place, loads of four elements from each operand, and the
// store of four sums. A load past the depth gives zeros. Rows and columns past the edge repeat the last ones.

#include "bindings"
#if not is_split
#include "epilogue"
#endif

alias Quad = vec4<${lane}>;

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

#if window
#include "window"

fn left_row(job: Job, row: i32) -> Row {
    return window_of(min(job.row + row, p.m - 1), job.batch * ${channels});
}

fn left_offset(row: Row, k: i32) -> i32 {
    let tap = quotient(k, ${channels});
    let at = tap_offset(row, tap);
    return select(-1, at + k - tap * ${channels}, at >= 0 && k < ${k});
}
#else
alias Row = i32;

fn left_row(job: Job, row: i32) -> Row {
    let within = min(job.row + row, p.m - 1);
    return ${"left_rows(within) + job.batch * " ~ channels if is_grouped else "left_rows(job.batch * p.m + within)"};
}

fn left_offset(row: Row, k: i32) -> i32 {
    return select(-1, row + k${"" if left_as_vectors else " * p.left_step"}, k < ${k});
}
#endif

fn load_left(row: Row, k: i32) -> Quad {
    var quad = Quad();
#if left_as_vectors
    let at = left_offset(row, k);
    if at >= 0 {
        quad = left[at >> 2u];
    }
#else
#for i in range(4)
    let at${i} = left_offset(row, k + ${i});
    if at${i} >= 0 {
        quad[${i}] = left[at${i}];
    }
#endfor
#endif
    return quad;
}

#if panel
alias Columns = i32;

fn right_columns(job: Job, column: i32) -> Columns {
    let within = min(job.column + column, ${(n - 1) // 4 * 4});
    let panel = quotient(within, ${panel});
    return ((job.batch * ${(n + panel - 1) // panel} + panel) * ${k} - panel) * ${panel // 4} + (within >> 2u);
}

fn right_quad(columns: Columns, k: i32) -> Quad {
    return right[columns + k * ${panel // 4}];
}
#else
alias Columns = vec4<i32>;

fn right_columns(job: Job, column: i32) -> Columns {
    return right_batches(job.batch) + min(job.column + column + vec4(0, 1, 2, 3), vec4(p.n - 1)) * p.right_step;
}

fn right_quad(columns: Columns, k: i32) -> Quad {
    let at = columns + right_depths(k);
    return ${"right[at.x >> 2u]" if right_as_vectors else "Quad(right[at.x], right[at.y], right[at.z], right[at.w])"};
}
#endif

fn load_right(columns: Columns, k: i32) -> Quad {
#if not panel or k % tile.depth != 0
    if k >= ${k} {
        return Quad();
    }
#endif
    return right_quad(columns, k);
}

#if is_split
alias Destination = i32;

fn destination(job: Job, row: i32) -> Destination {
    return ((job.split * p.batches + job.batch) * p.m + job.row + row) * ((${n} + 3) >> 2u);
}

fn store(job: Job, row: Destination, column: i32, sums: Quad) {
    if job.column + column < ${n} {
        partial[row + ((job.column + column) >> 2u)] = sums;
    }
}
#else
alias Destination = Places;

fn destination(job: Job, row: i32) -> Destination {
    return locate(${"" if is_grouped else "job.batch * p.m + "}job.row + row);
}

fn store(job: Job, row: Destination, column: i32, sums: Quad) {
    let first = job.column + column;
#for i in range(0, 4, width)
    if first + ${i} < ${n} {
        finish(row, ${"job.batch * " ~ n ~ " + " if is_grouped else ""}first + ${i}, sums${"" if width == 4 else "[" ~ i ~ "]"});
    }
#endfor
}
#endif
