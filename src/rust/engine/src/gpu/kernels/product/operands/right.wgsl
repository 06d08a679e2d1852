// The columns of a product's right matrix: packed weights in one of the forms of `weights.rs`, or a strided view.

#if panel
#set packed_rows = (k + 3) // 4 if form == "codes" else k
// Where four columns start in their panel, and their number.
alias Columns = vec2<i32>;

fn right_columns(job: Job, column: i32) -> Columns {
    let within = min(job.column + column, ${(n - 1) // 4 * 4});
    let panel = quotient(within, ${panel});
    let start = ((job.batch * ${(n + panel - 1) // panel} + panel) * ${packed_rows} - panel) * ${panel // 4};
    return vec2(start, 0) + (within >> 2u);
}

#if form == "codes"
#include "codes"

fn right_square(columns: Columns, k: i32) -> array<Quad, 4> {
    let square = code_square(columns.x, columns.y, k);
    return array<Quad, 4>(Quad(square[0]), Quad(square[1]), Quad(square[2]), Quad(square[3]));
}
#endif

fn right_quad(columns: Columns, k: i32) -> Quad {
#if form == "codes"
    return Quad(one_of_four(code_square(columns.x, columns.y, k & -4), k));
#elif form == "bfloats"
    let words = right[columns.x + k * ${panel // 4}];
    return bitcast<vec4<f32>>((words.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
#elif form == "halves" and element != "f16"
    let words = right[columns.x + k * ${panel // 4}];
    return vec4(unpack2x16float(words.x), unpack2x16float(words.y));
#else
    return right[columns.x + k * ${panel // 4}];
#endif
}
#else
alias Columns = vec4<i32>;

fn right_columns(job: Job, column: i32) -> Columns {
    return right_batches(job.batch) + min(job.column + column + vec4(0, 1, 2, 3), vec4(p.n - 1)) * p.right_step;
}

fn right_quad(columns: Columns, k: i32) -> Quad {
    let at = columns + right_depths(k);
#if right_as_vectors
    return Quad(read_right(at.x >> 2u));
#else
    return Quad(vec4(read_right(at.x), read_right(at.y), read_right(at.z), read_right(at.w)));
#endif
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

// As four calls of `load_right`, for a `k` within the depth that is a multiple of four.
fn load_square(columns: Columns, k: i32) -> array<Quad, 4> {
#if form == "codes"
    return right_square(columns, k);
#else
#set load = "right_quad" if panel and k % 4 == 0 else "load_right"
    return array(right_quad(columns, k), ${load}(columns, k + 1), ${load}(columns, k + 2), ${load}(columns, k + 3));
#endif
}
