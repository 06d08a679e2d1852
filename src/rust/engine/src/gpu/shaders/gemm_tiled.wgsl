// Matrix product and implicit-GEMM convolution for GPUs. A workgroup takes tile.rows x tile.columns sums, and
// tile.depth of the depth a round, through shared memory, while the next round's loads are in flight.
// An invocation keeps thread_rows x thread_quads vectors of sums. Its slice takes a share of each round.

#include "operands"
#set quads = tile.columns // 4
#set across = quads // tile.thread_quads
#set down = tile.rows // tile.thread_rows
#set deep = tile.depth // 4
#set left_loads = (tile.rows * deep + tile.threads - 1) // tile.threads
#set right_loads = (tile.depth * quads + tile.threads - 1) // tile.threads

// The left tile comes first, with a spare vector after each row so that rows fall in different banks.
const PITCH = ${deep + 1};
const RIGHT = ${tile.rows} * PITCH;
var<workgroup> tiles: array<Quad, ${tile.shared}>;

@compute @workgroup_size(${tile.threads})
fn main(id: Invocation) {
    let thread = id.thread;
    let job = job_of(group_index(id));
    if job.is_spare {
        return;
    }

    // What this invocation loads.
    let left_quad = i32(thread % ${deep}u);
    let left_first = i32(thread / ${deep}u);
#for i in range(left_loads)
    let row${i} = left_row(job, left_first + ${i * tile.threads // deep});
    var next_left${i} = load_left(row${i}, job.start + 4 * left_quad);
#endfor
    let right_first = i32(thread / ${quads}u) % ${tile.depth};
    let columns = right_columns(job, 4 * i32(thread % ${quads}u));
#for i in range(right_loads)
    var next_right${i} = load_right(columns, job.start + right_first + ${i * tile.threads // quads});
#endfor

    // What it computes. Its rows and vectors are interleaved with its neighbours', so that they read together.
    let x = i32(thread % ${across}u);
    let y = i32(thread / ${across}u % ${down}u);
    let slice = i32(thread / ${across * down}u);
    let own_left = y * PITCH + slice * ${tile.slice_depth // 4};
    let own_right = RIGHT + slice * ${tile.slice_depth * quads} + x;
#for i in range(tile.thread_rows)
#for j in range(tile.thread_quads)
    var sum${i}_${j} = Quad();
#endfor
#endfor

    for (var k = job.start; k < job.end; k += ${tile.depth}) {
        if ${"true" if tile.rows * deep >= tile.threads else "left_first < " ~ tile.rows} {
#for i in range(left_loads)
            tiles[(left_first + ${i * tile.threads // deep}) * PITCH + left_quad] = next_left${i};
#endfor
        }
        if ${"true" if tile.depth * quads >= tile.threads else "thread < " ~ tile.depth * quads ~ "u"} {
#for i in range(right_loads)
            tiles[RIGHT + i32(thread) + ${i * tile.threads}] = next_right${i};
#endfor
        }
        workgroupBarrier();

        let next = k + ${tile.depth};
        if next < job.end {
#for i in range(left_loads)
            next_left${i} = load_left(row${i}, next + 4 * left_quad);
#endfor
#for i in range(right_loads)
            next_right${i} = load_right(columns, next + right_first + ${i * tile.threads // quads});
#endfor
        }

#for q in range(tile.slice_depth // 4)
#for i in range(tile.thread_rows)
        let a${q}_${i} = tiles[own_left + ${i * down} * PITCH + ${q}];
#endfor
#for step in range(4)
#for j in range(tile.thread_quads)
        let b${q}_${step}_${j} = tiles[own_right + ${(4 * q + step) * quads + j * across}];
#for i in range(tile.thread_rows)
        sum${i}_${j} += a${q}_${i}[${step}] * b${q}_${step}_${j};
#endfor
#endfor
#endfor
#endfor
        workgroupBarrier();
    }

#if tile.slices == 1
#for i in range(tile.thread_rows)
    if job.row + y + ${i * down} < p.m {
        let row = destination(job, y + ${i * down});
#for j in range(tile.thread_quads)
        store(job, row, 4 * (x + ${j * across}), sum${i}_${j});
#endfor
    }
#endfor
#else
#for i in range(tile.thread_rows)
#for j in range(tile.thread_quads)
    tiles[(slice * ${tile.rows} + y + ${i * down}) * ${quads} + x + ${j * across}] = sum${i}_${j};
#endfor
#endfor
    workgroupBarrier();
    for (var at = thread; at < ${tile.rows * quads}u; at += ${tile.threads}u) {
        let row = i32(at / ${quads}u);
        var total = tiles[at];
#for other in range(1, tile.slices)
        total += tiles[at + ${other * tile.rows * quads}u];
#endfor
        if job.row + row < p.m {
            store(job, destination(job, row), 4 * i32(at % ${quads}u), total);
        }
    }
#endif
}
