// Matrix product and implicit-GEMM convolution on cooperative matrices, of f16 with float32 sums.
// A workgroup takes tile.rows x tile.columns sums, and tile.depth of the depth a round, through shared memory, while
// the next round's loads are in flight. Each subgroup keeps thread_rows x thread_columns sums, as fragments.

#include "operands"
#include "tiles"
#import "matrices" as fragments
#set threads = subgroups * subgroup_size
#set across = tile.columns // tile.thread_columns
#set high = tile.thread_rows // 16
#set wide = tile.thread_columns // 16
#set pitch = tile.depth // 4 + 2
#set rows_a_pass = threads // (tile.depth // 8)
#set octets_a_pass = threads // (tile.depth // 4)
#set left_passes = range(0, tile.rows, rows_a_pass)
#set right_passes = range(0, tile.columns // 8, octets_a_pass)
#set strips_across = tile.thread_columns // strip
#set strip_pitch = strip // 4 + 1
#set strip_rows = range(0, 16, subgroup_size // (strip // 4))
#set loads_ahead = not is_split and width == 4

// For each subgroup, 16 rows of `strip` sums on their way to the epilogue.
var<workgroup> strips: array<Sums, ${subgroups * 16 * strip_pitch}>;

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let job = job_of(group_index(id));
    if job.is_spare {
        return;
    }
    let thread = i32(id.thread);
    let left_first = thread / ${tile.depth // 8};
    let left_depth = 8 * (thread % ${tile.depth // 8});
    let right_first = thread / ${tile.depth // 4};
    let right_depth = 4 * (thread % ${tile.depth // 4});
    let has_left = ${"true" if rows_a_pass <= tile.rows else "left_first < " ~ tile.rows};
    let has_right = ${"true" if octets_a_pass <= tile.columns // 8 else "right_first < " ~ tile.columns // 8};
#for pass in right_passes
    let source${pass} = source_of(job, 8 * (right_first + ${pass}));
    var right${pass} = fetch_right(source${pass}, job.start + right_depth);
#endfor
#for pass in left_passes
    let row${pass} = left_row(job, left_first + ${pass});
    var left${pass} = fetch_left(row${pass}, job.start + left_depth);
#endfor

    let has_sums = id.subgroup < ${subgroups}u;
    let own_left = i32(id.subgroup / ${across}u) * ${tile.thread_rows * pitch};
    let own_right = RIGHT + i32(id.subgroup % ${across}u) * ${tile.thread_columns * pitch};
#for i in range(high)
#for j in range(wide)
    ${fragments.declare_sums("sum" ~ i ~ j)}
#endfor
#endfor

    for (var k = job.start; k < job.end; k += ${tile.depth}) {
        if has_left {
#for pass in left_passes
            post_left((left_first + ${pass}) * PITCH + (left_depth >> 2u), left${pass});
#endfor
        }
        if has_right {
#for pass in right_passes
            post_right(right_first + ${pass}, right_depth >> 2u, right${pass});
#endfor
        }
        workgroupBarrier();
        // Without a branch around these loads, a compiler may move them down to their use. With the left ones first,
        // AMD's waits for them here.
        let next = k + ${tile.depth};
        if has_right && next < job.end {
#for pass in right_passes
            right${pass} = fetch_right(source${pass}, next + right_depth);
#endfor
        }
        if has_left && next < job.end {
#for pass in left_passes
            left${pass} = fetch_left(row${pass}, next + left_depth);
#endfor
        }
        if has_sums {
            for (var step = 0; step < ${tile.depth // 4}; step += 4) {
#for i in range(high)
                ${fragments.load_left("a" ~ i, "tiles", "own_left + step + " ~ 16 * i * pitch, pitch)}
#endfor
#for j in range(wide)
                ${fragments.load_right("b" ~ j, "tiles", "own_right + step + " ~ 16 * j * pitch, pitch)}
#for i in range(high)
                ${fragments.multiply_add("sum" ~ i ~ j, "a" ~ i, "b" ~ j)}
#endfor
#endfor
            }
        }
        workgroupBarrier();
    }

    // The strips are a loop, so that the formula is compiled once for all of them.
    let owner = thread / ${subgroup_size};
    let own_row = thread % ${subgroup_size} / ${strip // 4};
    let own_quad = thread % ${strip // 4};
    let own_strip = i32(id.subgroup) * ${16 * strip_pitch};
    for (var index = 0; index < ${high * strips_across}; index++) {
        let row = owner / ${across} * ${tile.thread_rows} + index / ${strips_across} * 16 + own_row;
        let column = owner % ${across} * ${tile.thread_columns} + index % ${strips_across} * ${strip} + 4 * own_quad;
#if loads_ahead
        let output_column = ${"job.batch * " ~ n ~ " + " if is_grouped else ""}min(job.column + column, ${n} - 4);
#for down in strip_rows
        let places${down} = destination(job, min(row + ${down}, p.m - 1 - job.row));
        let given${down} = load_operands(places${down}, output_column);
#endfor
#endif
#for at in range(high * strips_across)
        if has_sums && index == ${at} {
#for j in range(strip // 16)
#set name = "sum" ~ at // strips_across ~ (at % strips_across * strip // 16 + j)
            ${fragments.store_sums(name, "strips", "own_strip + " ~ 4 * j, strip_pitch)}
#endfor
        }
#endfor
        workgroupBarrier();
#for down in strip_rows
        if job.row + row + ${down} < p.m && job.column + column < ${n} {
            let sums = strips[(16 * owner + own_row + ${down}) * ${strip_pitch} + place_of(own_quad)];
#if loads_ahead
            finish_with(places${down}, output_column, sums, given${down});
#else
            store(job, destination(job, row + ${down}), column, sums);
#endif
        }
#endfor
        workgroupBarrier();
    }
}
