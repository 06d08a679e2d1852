// Matrix product and convolution for software drivers, which run one invocation in each SIMD lane.
// An invocation takes thread_rows rows of the tile and all its columns, with no shared memory or barrier.
// All invocations then read the same weights, which the driver loads once and broadcasts.

#include "operands"

@compute @workgroup_size(${tile.threads})
fn main(id: Invocation) {
    let job = job_of(group_index(id));
    if job.is_spare {
        return;
    }
#for j in range(tile.thread_quads)
    let columns${j} = right_columns(job, ${4 * j});
#endfor
#for i in range(tile.thread_rows)
    let row${i} = left_row(job, i32(id.thread) + ${i * tile.threads});
#for j in range(tile.thread_quads)
    var sum${i}_${j} = Quad();
#endfor
#endfor

    for (var k = job.start; k < job.end; k += 4) {
#for i in range(tile.thread_rows)
        let a${i} = load_left(row${i}, k);
#endfor
#for j in range(tile.thread_quads)
#for step in range(4)
        let b${j}_${step} = load_right(columns${j}, k + ${step});
#endfor
#for i in range(tile.thread_rows)
        sum${i}_${j} = sum${i}_${j} + a${i}.x * b${j}_0 + a${i}.y * b${j}_1 + a${i}.z * b${j}_2 + a${i}.w * b${j}_3;
#endfor
#endfor
    }

    // The stores are a loop, so that the formula is compiled once and not for each sum.
    var sums = array(
#for i in range(tile.thread_rows)
#for j in range(tile.thread_quads)
        sum${i}_${j},
#endfor
#endfor
    );
    for (var i = 0; i < ${tile.thread_rows}; i++) {
        let row = i32(id.thread) + i * ${tile.threads};
        if job.row + row < p.m {
            let place = destination(job, row);
            for (var j = 0; j < ${tile.thread_quads}; j++) {
                store(job, place, 4 * j, sums[i * ${tile.thread_quads} + j]);
            }
        }
    }
}
