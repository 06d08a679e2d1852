// Matrix product and implicit-GEMM convolution on cooperative matrices, of f16 with float32 sums.
// A workgroup takes tile.rows x tile.columns sums, and tile.depth of the depth a round, through shared memory, while
// the next round's loads are in flight. Each subgroup keeps thread_rows x thread_columns sums of its slice, as fragments.

#include "operands"
#include "words"
#set piece_depths = 4 if transposes or form == "codes" else 1
#include "pieces"
#import "matrices" as fragments
#set threads = subgroups * subgroup_size
#set places = subgroups // tile.slices
#set across = tile.columns // tile.thread_columns
#set high = tile.thread_rows // 16
#set wide = tile.thread_columns // 16
#set left_pieces = tile.rows * tile.depth // 8
#set right_pieces = tile.columns // 8 * tile.depth // piece_depths
#set left_passes = range(0, left_pieces, threads)
#set right_passes = range(0, right_pieces, threads)
#set strips_across = tile.thread_columns // strip.columns
#set strips = tile.thread_rows // strip.rows * strips_across
#set strip_quads = strip.rows * strip.columns // 4
#set strip_passes = range(0, strip_quads, tile.slices * subgroup_size)
#set loads_ahead = not is_split and width == 4

// A stage has a round's left tile and then its right one. With two, a round needs only one barrier.
const STAGE = ${stage_words};
const LEFT_PITCH = ${left_pitch};
const RIGHT = ${tile.rows} * LEFT_PITCH;
const RIGHT_PITCH = ${right_pitch};
// At the end each subgroup has a strip in the same memory, through which its sums reach the epilogue.
const STRIP_PITCH = ${strip.pitch};
const STRIP = ${strip.rows} * STRIP_PITCH;

fn await_strips(id: Invocation) {
#if tile.slices > 1
    workgroupBarrier();
#else
    await_subgroup(id);
#endif
}

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let job = job_of(group_index(id));
    if job.is_spare {
        return;
    }
    let thread = thread_of(id) % ${threads}u;
#for pass in right_passes
    let has_right${pass} = thread + ${pass}u < ${right_pieces}u;
    let right_spot${pass} = right_spot(min(thread + ${pass}u, ${right_pieces - 1}u));
    let source${pass} = source_of(job, 8 * right_spot${pass}.line);
    var right${pass} = fetch_right(source${pass}, job.start + right_spot${pass}.depth);
#endfor
#for pass in left_passes
    let has_left${pass} = thread + ${pass}u < ${left_pieces}u;
    let left_spot${pass} = left_spot(thread + ${pass}u);
    let row${pass} = left_row(job, left_spot${pass}.line);
    var left${pass} = fetch_left(row${pass}, job.start + left_spot${pass}.depth);
#endfor

    let first_row = i32(id.subgroup % ${places}u / ${across}u) * ${tile.thread_rows};
    let first_column = i32(id.subgroup % ${across}u) * ${tile.thread_columns};
    let first_depth = i32(id.subgroup / ${places}u % ${tile.slices}u) * ${tile.slice_depth};
    let own_left = first_row * LEFT_PITCH + (first_depth >> 3u);
#if transposes
    let own_right = RIGHT + first_column * RIGHT_PITCH + (first_depth >> 3u);
#else
    let own_right = RIGHT + first_depth * RIGHT_PITCH + (first_column >> 3u);
#endif
#for i in range(high)
#for j in range(wide)
    ${fragments.declare_sums("sum" ~ i ~ j)}
#endfor
#endfor

    var stage = 0;
    for (var k = job.start; k < job.end; k += ${tile.depth}) {
#for pass in right_passes
        if ${(pass + threads <= right_pieces) | lower} || has_right${pass} {
            post_right(stage + RIGHT, right_spot${pass}, right${pass});
        }
#endfor
#for pass in left_passes
        if ${(pass + threads <= left_pieces) | lower} || has_left${pass} {
            post_left(stage + left_spot${pass}.line * LEFT_PITCH + (left_spot${pass}.depth >> 3u), left${pass});
        }
#endfor
        workgroupBarrier();
        // Without a branch around these loads, a compiler may move them down to their use. With the left ones first,
        // AMD's waits for them here.
        let next = k + ${tile.depth};
        if next < job.end {
#for pass in right_passes
            right${pass} = fetch_right(source${pass}, next + right_spot${pass}.depth);
#endfor
#for pass in left_passes
            left${pass} = fetch_left(row${pass}, next + left_spot${pass}.depth);
#endfor
        }
        if has_fragments(id) {
            for (var step = 0; step < ${tile.slice_depth // 8}; step += 2) {
                let left_start = stage + own_left + step;
                let right_start = stage + own_right + step * ${1 if transposes else 8 * right_pitch};
#for i in range(high)
                ${fragments.load_left("a" ~ i, "left_start", 16 * i * left_pitch, left_pitch)}
#endfor
#for j in range(wide)
#if transposes
                ${fragments.load_right("b" ~ j, "right_start", 16 * j * right_pitch, right_pitch)}
#else
                ${fragments.load_right_rows("b" ~ j, "right_start", 2 * j, right_pitch)}
#endif
#for i in range(high)
                ${fragments.multiply_add("sum" ~ i ~ j, "a" ~ i, "b" ~ j)}
#endfor
#endfor
            }
        }
#if 2 * stage_words <= shared_words
        stage = STAGE - stage;
    }
    workgroupBarrier();
#else
        workgroupBarrier();
    }
#endif

    // The slices of one place in the tile share its epilogue. The strips are a loop, so that the formula is compiled
    // once for all of them.
    let own_strip = i32(id.subgroup) * STRIP;
    let place = thread / ${subgroup_size}u % ${places}u;
    let member = thread / ${places * subgroup_size}u * ${subgroup_size}u + thread % ${subgroup_size}u;
    for (var index = 0u; index < ${strips}u; index++) {
        let top = i32(place / ${across}u * ${tile.thread_rows}u + index / ${strips_across}u * ${strip.rows}u);
        let side = i32(place % ${across}u * ${tile.thread_columns}u + index % ${strips_across}u * ${strip.columns}u);
#for pass in strip_passes
        let down${pass} = i32((member + ${pass}u) / ${strip.columns // 4}u);
        let quad${pass} = i32((member + ${pass}u) % ${strip.columns // 4}u);
        let column${pass} = side + 4 * quad${pass};
#if loads_ahead
        let places${pass} = destination(job, min(top + down${pass}, p.m - 1 - job.row));
        let output_column${pass} = first_output_column(job) + min(job.column + column${pass}, ${n} - 4);
        let given${pass} = load_operands(places${pass}, output_column${pass});
#endif
#endfor
#for at in range(strips)
        if has_fragments(id) && index == ${at}u {
#for i in range(strip.rows // 16)
#for j in range(strip.columns // 16)
#set row = at // strips_across * strip.rows // 16 + i
#set column = at % strips_across * strip.columns // 16 + j
            ${fragments.store_sums("sum" ~ row ~ column, "own_strip", 16 * i * strip.pitch + 4 * j, strip.pitch)}
#endfor
#endfor
        }
#endfor
        await_strips(id);
#for pass in strip_passes
        if down${pass} < ${strip.rows} && job.row + top + down${pass} < p.m && job.column + column${pass} < ${n} {
            let at = i32(place) * STRIP + down${pass} * STRIP_PITCH + place_of(quad${pass});
            var sums = sums_at(at);
#for slice in range(1, tile.slices)
            sums += sums_at(at + ${slice * places} * STRIP);
#endfor
#if loads_ahead
            finish_with(places${pass}, output_column${pass}, sums, given${pass});
#else
            store(job, destination(job, top + down${pass}), column${pass}, sums);
#endif
        }
#endfor
#if strips > 1
        await_strips(id);
#endif
    }
}
