// Matrix product and implicit-GEMM convolution for GPUs. A workgroup takes tile.rows x tile.columns sums, and
// tile.depth of the depth a round, through shared memory, while the next round's loads are in flight.
// An invocation keeps thread_rows x thread_quads vectors of sums. Its slice takes a share of each round.

#include "operands"
#import "staging" as staging
#set quads = tile.columns // 4
#set across = quads // tile.thread_quads
#set down = tile.rows // tile.thread_rows

// The spare vector after each left row puts rows in different banks.
const PITCH = ${tile.depth // 4 + 1};
const RIGHT = ${tile.rows} * PITCH;
const RIGHT_PITCH = ${quads};
// With two stages, a round needs only one barrier.
#set stage_len = tile.rows * (tile.depth // 4 + 1) + tile.depth * quads
#set has_two_stages = 2 * stage_len * (8 if has_f16_tiles else 16 if type[1:] == "32" else 32) <= room
var<workgroup> tiles: array<Quad, ${[tile.shared, 2 * stage_len if has_two_stages else 0] | max}>;

@compute @workgroup_size(${tile.threads})
fn main(id: Invocation) {
    let job = job_of(group_index(id));
    if job.is_spare {
        return;
    }
${staging.begin()}

    // An invocation's rows and vectors are interleaved with its neighbours', so that they read together.
#if across >= 8 and down >= 4
    // Each 32 take 8 x 4 places, in an order that lets NVIDIA's shared memory serve pairs of them with one read.
    let x = i32(id.thread / 2u % 8u + id.thread / 32u % ${across // 8}u * 8u);
    let y = i32(id.thread % 2u + id.thread / 16u % 2u * 2u + id.thread / ${4 * across}u % ${down // 4}u * 4u);
#else
    let x = i32(id.thread % ${across}u);
    let y = i32(id.thread / ${across}u % ${down}u);
#endif
    let slice = i32(id.thread / ${across * down}u);
    let own_left = y * PITCH + slice * ${tile.slice_depth // 4};
    let own_right = RIGHT + slice * ${tile.slice_depth * quads} + x;
#for i in range(tile.thread_rows)
#for j in range(tile.thread_quads)
    var sum${i}_${j} = Sums();
#endfor
#endfor

    var stage = 0;
    for (var k = job.start; k < job.end; k += ${tile.depth}) {
${staging.post()}
        workgroupBarrier();
${staging.fetch()}
#for q in range(tile.slice_depth // 4)
#for i in range(tile.thread_rows)
        let a${q}_${i} = tiles[stage + own_left + ${i * down} * PITCH + ${q}];
#endfor
#for step in range(4)
#for j in range(tile.thread_quads)
        let b${q}_${step}_${j} = tiles[stage + own_right + ${(4 * q + step) * quads + j * across}];
#for i in range(tile.thread_rows)
        sum${i}_${j} = add_products(sum${i}_${j}, a${q}_${i}[${step}], b${q}_${step}_${j});
#endfor
#endfor
#endfor
#endfor
#if has_two_stages
        stage = ${stage_len} - stage;
#else
        workgroupBarrier();
#endif
    }
#if has_two_stages and tile.slices > 1
    workgroupBarrier();
#endif

#include "sums"
}
