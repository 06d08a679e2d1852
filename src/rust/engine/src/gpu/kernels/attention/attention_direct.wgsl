// Attention with an online softmax, for a software driver.
// A workgroup takes eight queries, and each invocation keeps a whole row of the output.
// Each SIMD lane has a query of its own, and keys are loaded once and broadcast.

#include "scores"

@compute @workgroup_size(8)
fn main(id: Invocation) {
    let bands = quotient(p.m + 7, 8);
    let batch = quotient(group_index(id), bands);
    if batch >= p.batches {
        return;
    }
    let first = (group_index(id) - batch * bands) * 8;
    let own = first + i32(id.thread);
    let query_start = query_batches(batch);
    let key_start = key_batches(batch);
    let value_start = value_batches(batch);
    let marks = marks_of(batch, own);
    let band_span = span_of(batch, first, 8);
    let span = span_of(batch, own, 1);
#for quad in range(deep)
    let q${quad} = load_query(query_start, own, ${quad});
#endfor
#for quad in range(quads)
    var sum${quad} = vec4(0.0);
#endfor
    var top = LOWEST;
    var total = 0.0;

    for (var token = band_span.x; token < band_span.y; token++) {
        var products = vec4(0.0);
#for quad in range(deep)
        products += q${quad} * load_key(key_start, token, ${quad});
#endfor
        let is_seen = token >= span.x && token < span.y;
        let scored = select(LOWEST, score(dot(products, vec4(1.0)), marks, token), is_seen);
        let old = top;
        top = max(top, scored);
        let fade = exp(old - top);
        let weight = select(0.0, exp(scored - top), is_seen);
        total = total * fade + weight;
#for quad in range(quads)
        sum${quad} = sum${quad} * fade + weight * load_value(value_start, token, ${quad});
#endfor
    }

    var sums = array(
#for quad in range(quads)
        sum${quad},
#endfor
    );
    for (var quad = 0; quad < ${quads} && own < p.m; quad++) {
        finish_query(batch * p.m + own, quad, sums[quad], total);
    }
}
