// Matrix product and convolution straight from memory. An invocation keeps thread_rows x thread_quads vectors of sums.
// With few rows, as in a matrix times a vector, each weight is read once and many slices share out the depth.
// On a software driver each SIMD lane takes rows of its own, and the weights are loaded once and broadcast.

#include "operands"
#set quads = tile.columns // 4
#set across = quads // tile.thread_quads
#set down = tile.rows // tile.thread_rows

#if tile.slices > 1
var<workgroup> tiles: array<Quad, ${tile.shared}>;
#endif

#if is_normed is defined
var<workgroup> posted_squares: array<f32, ${tile.slices * tile.rows}>;

fn inverse_spread(squares: f32) -> f32 {
    return inverseSqrt(squares / ${k}.0 + bitcast<f32>(p.epsilon));
}
#endif

@compute @workgroup_size(${tile.threads})
fn main(id: Invocation) {
    let job = job_of(group_index(id));
    if job.is_spare {
        return;
    }
    let x = i32(id.thread % ${across}u);
    let y = i32(id.thread / ${across}u % ${down}u);
    let slice = i32(id.thread / ${across * down}u % ${tile.slices}u);
#for j in range(tile.thread_quads)
    let columns${j} = right_columns(job, 4 * (x + ${j * across}));
#endfor
#for i in range(tile.thread_rows)
    let row${i} = left_row(job, y + ${i * down});
#if is_normed is defined
    var squares${i} = 0.0;
#endif
#for j in range(tile.thread_quads)
    var sum${i}_${j} = Sums();
#endfor
#endfor

    for (var first = job.start + 4 * slice; first < job.end; first += ${tile.depth}) {
#for q in range(tile.slice_depth // 4)
#set is_inside = q == 0 or (panel and k % tile.depth == 0)
        if ${is_inside | lower} || first + ${4 * q * tile.slices} < job.end {
            let k = first + ${4 * q * tile.slices};
#for i in range(tile.thread_rows)
#if is_normed is defined
            let plain${i} = load_left(row${i}, k);
            squares${i} += dot(plain${i}, plain${i});
            let a${i} = plain${i} * read_gains(k >> 2u);
#else
            let a${i} = load_left(row${i}, k);
#endif
#endfor
#for j in range(tile.thread_quads)
            let b${j} = load_square(columns${j}, k);
#for i in range(tile.thread_rows)
#for step in range(4)
            sum${i}_${j} = add_products(sum${i}_${j}, a${i}[${step}], b${j}[${step}]);
#endfor
#endfor
#endfor
        }
#endfor
    }

#if is_normed is defined
#for i in range(tile.thread_rows)
#if tile.slices > 1
    if x == 0 {
        posted_squares[slice * ${tile.rows} + y + ${i * down}] = squares${i};
    }
#else
#for j in range(tile.thread_quads)
    sum${i}_${j} *= inverse_spread(squares${i});
#endfor
#endif
#endfor
#endif

#include "sums"
}
