// Attention with an online softmax, for heads too large to tile, and for a few queries with no subgroups.
// A workgroup takes four queries and one part of their keys, 128 keys a round. A vec4 has a number for each query.
// Each invocation first scores one key, and then weighs four features of every `slices`-th value.

#include "scores"
#set slices = 128 // quads

var<workgroup> queries: array<vec4<f32>, ${4 * deep}>;
var<workgroup> posted: array<vec4<f32>, 128>;
var<workgroup> tops: array<vec4<f32>, 8>;
var<workgroup> totals: array<vec4<f32>, 128>;

// The greatest of all invocations' scores.
fn greatest(thread: i32, scores: vec4<f32>) -> vec4<f32> {
    posted[thread] = scores;
    workgroupBarrier();
    if thread < 8 {
        var top = posted[thread];
#for other in range(8, 128, 8)
        top = max(top, posted[thread + ${other}]);
#endfor
        tops[thread] = top;
    }
    workgroupBarrier();
    var top = tops[0];
#for other in range(1, 8)
    top = max(top, tops[${other}]);
#endfor
    return top;
}

@compute @workgroup_size(128)
fn main(id: Invocation) {
    let splits = ${"p.splits" if is_split else "1"};
    let job = quotient(group_index(id), splits);
    let split = group_index(id) - job * splits;
    let bands = quotient(p.m + 3, 4);
    let batch = quotient(job, bands);
    if batch >= p.batches {
        return;
    }
    let first = (job - batch * bands) * 4;
    let thread = i32(id.thread);
    let slice = thread / ${quads};
    let own_quad = thread % ${quads};
    let key_start = key_batches(batch);
    let value_start = value_batches(batch);
    for (var at = thread; at < ${4 * deep}; at += 128) {
        queries[at] = load_query(query_batches(batch), first + at % 4, at / 4);
    }
#for i in range(4)
    let marks${i} = marks_of(batch, first + ${i});
    let span${i} = span_of(batch, first + ${i}, 1);
    var sum${i} = vec4(0.0);
#endfor
    let starts_seen = vec4(span0.x, span1.x, span2.x, span3.x);
    let ends_seen = vec4(span0.y, span1.y, span2.y, span3.y);
    let end = span3.y;
    var top = vec4(LOWEST);
    var total = vec4(0.0);

    for (var start = span0.x + 128 * split; start < end; start += 128 * splits) {
        workgroupBarrier();
        let token = start + thread;
        var products = vec4(0.0);
        for (var quad = 0; quad < ${deep}; quad++) {
            let features = load_key(key_start, min(token, end - 1), quad);
#for i in range(4)
            products[${i}] += dot(queries[4 * quad + ${i}], features);
#endfor
        }
        var scores = vec4(LOWEST);
        let is_seen = (vec4(token) >= starts_seen) & (vec4(token) < ends_seen);
#for i in range(4)
        scores[${i}] = select(LOWEST, score(products[${i}], marks${i}, token), is_seen[${i}]);
#endfor
        let old = top;
        top = max(top, greatest(thread, scores));
        posted[thread] = select(vec4(0.0), exp(scores - top), is_seen);
        workgroupBarrier();

        let fade = exp(old - top);
        total *= fade;
#for i in range(4)
        sum${i} *= fade[${i}];
#endfor
        for (var at = slice; at < min(128, end - start) && slice < ${slices}; at += ${slices}) {
            let features = load_value(value_start, start + at, own_quad);
            let weights = posted[at];
            total += weights;
#for i in range(4)
            sum${i} += weights[${i}] * features;
#endfor
        }
    }

    totals[thread] = total;
#for i in range(4)
    workgroupBarrier();
    posted[thread] = sum${i};
    workgroupBarrier();
    if slice == 0 && first + ${i} < p.m {
        var sums = vec4(0.0);
        var whole = 0.0;
        for (var other = own_quad; other < ${slices * quads}; other += ${quads}) {
            sums += posted[other];
            whole += totals[other][${i}];
        }
        finish_part(batch * p.m + first + ${i}, split, own_quad, sums, top[${i}], whole);
    }
#endfor
}
