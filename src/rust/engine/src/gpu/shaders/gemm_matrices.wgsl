// Matrix product and implicit-GEMM convolution on cooperative matrices, of half floats with float32 sums.
// A workgroup takes tile.rows x tile.columns sums, and tile.depth of the depth a round, through shared memory.
// Its subgroups make a grid of teams.down x teams.across, and each keeps its part as squares of `side`.

#include "operands"
#import "staging" as staging
#set high = tile.rows // teams.down // side
#set wide = tile.columns // teams.across // side
#set square = side * side // 4
#set matrix = "coop_mat" ~ side ~ "x" ~ side

// Rows start on 16 bytes, as the loads of matrices require, and in different banks.
const PITCH = ${tile.depth // 4 + 2};
const RIGHT = ${tile.rows} * PITCH;
const RIGHT_PITCH = ${tile.columns // 4 + 2};
var<workgroup> tiles: array<Quad, RIGHT + ${tile.depth} * RIGHT_PITCH>;
// One square of sums for each subgroup, on its way to the epilogue.
var<workgroup> squares: array<Sums, ${teams.down * teams.across * square}>;

fn store_squares(job: Job, thread: u32, i: i32, j: i32) {
    for (var at = thread; at < ${teams.down * teams.across * square}u; at += ${tile.threads}u) {
        let team = at / ${square}u;
        let row = (i32(team / ${teams.across}u) * ${high} + i) * ${side} + i32(at % ${square}u / ${side // 4}u);
        let column = (i32(team % ${teams.across}u) * ${wide} + j) * ${side} + 4 * i32(at % ${side // 4}u);
        if job.row + row < p.m {
            store(job, destination(job, row), column, squares[at]);
        }
    }
}

@compute @workgroup_size(${tile.threads})
fn main(id: Invocation) {
    let job = job_of(group_index(id));
    if job.is_spare {
        return;
    }
${staging.begin()}

    let own_left = i32(id.subgroup / ${teams.across}u) * ${high * side} * PITCH;
    let own_right = RIGHT + i32(id.subgroup % ${teams.across}u) * ${wide * side // 4};
#for i in range(high)
#for j in range(wide)
    var sum${i}_${j} = ${matrix}<f32, C>();
#endfor
#endfor

    for (var k = job.start; k < job.end; k += ${tile.depth}) {
${staging.post()}
        workgroupBarrier();
${staging.fetch()}
#for step in range(0, tile.depth, side)
#for i in range(high)
        let a${step}_${i} = coopLoadT<${matrix}<f16, A>>(&tiles[own_left + ${i * side} * PITCH + ${step // 4}], u32(PITCH));
#endfor
#for j in range(wide)
        let b${step}_${j} = coopLoadT<${matrix}<f16, B>>(&tiles[own_right + ${step} * RIGHT_PITCH + ${j * side // 4}], u32(RIGHT_PITCH));
#for i in range(high)
        sum${i}_${j} = coopMultiplyAdd(a${step}_${i}, b${step}_${j}, sum${i}_${j});
#endfor
#endfor
#endfor
        workgroupBarrier();
    }

#for i in range(high)
#for j in range(wide)
    coopStoreT(sum${i}_${j}, &squares[id.subgroup * ${square}u], ${side // 4}u);
    workgroupBarrier();
    store_squares(job, id.thread, ${i}, ${j});
    workgroupBarrier();
#endfor
#endfor
}
