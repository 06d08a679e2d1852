// A few rows times weights of 4, 8 or 16 bits, as in a decoder's token, where the time is that of reading the weights.
// An invocation takes eight columns at slice_depth depths a round, and starts all their loads before it uses any.
// Codes are summed as they are and scaled once a round. The slices' sums meet in shared memory, in two steps.

#include "operands"
#set has_codes = form == "codes"
#set across = tile.columns // 8
#set steps = tile.slice_depth // 4
#set row_slots = tile.columns // 4 + (1 if is_normed is defined else 0)
#set slots = tile.rows * row_slots
#set bands = [8, tile.threads // slots] | min

// For each slice and each row, the sums and then the squares of a norm.
var<workgroup> posted: array<Sums, ${tile.slices * slots}>;

fn load_four(row: Row, k: i32) -> Sums {
#if left_as_vectors and k % tile.slice_depth == 0
    return read_left((row + k) >> 2u);
#else
    return load_left(row, k);
#endif
}

fn total_of(slot: i32) -> Sums {
    var total = posted[slot];
#for band in range(1, bands)
    total += posted[slot + ${band * slots}];
#endfor
    return total;
}

@compute @workgroup_size(${tile.threads})
fn main(id: Invocation) {
    let job = job_of(group_index(id));
    if job.is_spare {
        return;
    }
    let thread = i32(id.thread);
    let x = thread % ${across};
    let slice = thread / ${across};
    let octet = octet_of(job, 8 * x);
#for i in range(tile.rows)
    let row${i} = left_row(job, ${i});
    var sums${i} = array<Sums, 2>();
    var squares${i} = 0.0;
#endfor

    for (var k = job.start + slice * ${tile.slice_depth}; k < job.end; k += ${tile.depth}) {
#for q in range(steps)
#for i in range(tile.rows)
        var a${q}_${i} = load_four(row${i}, k + ${4 * q});
#endfor
        let packed${q} = load_packed(octet, k + ${4 * q});
#endfor
#if has_codes
        let scalings = load_scalings(octet, k);
        let offsets = array(RAISED + zero_of(scalings[0]), RAISED + zero_of(scalings[1]));
#endif
#for i in range(tile.rows)
        var part${i} = array<Sums, 2>();
        var left_total${i} = 0.0;
#endfor
#for q in range(steps)
        let weights${q} = unpack(packed${q});
#for i in range(tile.rows)
#if is_normed is defined
        squares${i} += dot(a${q}_${i}, a${q}_${i});
        a${q}_${i} *= read_gains(min((k >> 2u) + ${q}, ${k // 4 - 1}));
#endif
        left_total${i} += dot(a${q}_${i}, vec4(1.0));
#for at in range(8)
#if has_codes and bits == 8
        part${i}[${at // 4}] += a${q}_${i}[${at % 4}] * (weights${q}[${at}] - offsets[${at // 4}]);
#else
        part${i}[${at // 4}] += a${q}_${i}[${at % 4}] * weights${q}[${at}];
#endif
#endfor
#endfor
#endfor
#for i in range(tile.rows)
#for side in range(2)
#if has_codes and bits == 4
        // The offset of these codes is small enough to take off the sum.
        part${i}[${side}] -= left_total${i} * offsets[${side}];
#endif
#if has_codes
        part${i}[${side}] *= scale_of(scalings[${side}]);
#endif
        sums${i}[${side}] += part${i}[${side}];
#endfor
#endfor
    }

#for i in range(tile.rows)
    let own${i} = slice * ${slots} + ${i * row_slots};
    posted[own${i} + 2 * x] = sums${i}[0];
    posted[own${i} + 2 * x + 1] = sums${i}[1];
#if is_normed is defined
    if x == 0 {
        posted[own${i} + ${row_slots - 1}] = vec4(squares${i});
    }
#endif
#endfor
    workgroupBarrier();
    if thread < ${bands * slots} {
        var total = Sums();
        for (var at = thread; at < ${tile.slices * slots}; at += ${bands * slots}) {
            total += posted[at];
        }
        posted[thread] = total;
    }
    workgroupBarrier();
    let row = thread / ${tile.columns // 4};
    let quad = thread % ${tile.columns // 4};
    if row < ${tile.rows} && job.row + row < p.m {
        var total = total_of(row * ${row_slots} + quad);
#if is_normed is defined
        total *= inverseSqrt(total_of(row * ${row_slots} + ${row_slots - 1}).x / ${k}.0 + bitcast<f32>(p.epsilon));
#endif
        store(job, destination(job, row), 4 * quad, total);
    }
}
