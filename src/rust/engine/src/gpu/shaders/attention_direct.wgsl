// Attention with an online softmax, where each invocation keeps a whole row of the output.
// For a decoder's few queries, a workgroup is one team that shares out the keys of one query.
// On a software driver each SIMD lane takes a query of its own, and keys are loaded once and broadcast.

#include "scores"

#if team > 1
var<workgroup> parts: array<vec4<f32>, ${team * (quads + 1)}>;
var<workgroup> tops: array<f32, ${team}>;
#endif

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let bands = quotient(p.m + ${threads // team - 1}, ${threads // team});
    let batch = quotient(group_index(id), bands);
    if batch >= p.batches {
        return;
    }
    let member = ${"i32(id.thread)" if team > 1 else "0"};
    let own = (group_index(id) - batch * bands) * ${threads // team}${"" if team > 1 else " + i32(id.thread)"};
    let query_start = query_batches(batch);
    let key_start = key_batches(batch);
    let value_start = value_batches(batch);
    let marks = marks_of(batch, own);
#for quad in range(deep)
    let q${quad} = load_query(query_start, own, ${quad});
#endfor
#for quad in range(quads)
    var sum${quad} = vec4(0.0);
#endfor
    var top = LOWEST;
    var total = 0.0;

    for (var token = member; token < p.keys; token += ${team}) {
        let products = vec4(0.0){% for quad in range(deep) %} + q${quad} * load_key(key_start, token, ${quad}){% endfor %};
        let scored = score(dot(products, vec4(1.0)), marks, token);
        let old = top;
        top = max(top, scored);
        let fade = exp(old - top);
        let weight = exp(scored - top);
        total = total * fade + weight;
#for quad in range(quads)
        sum${quad} = sum${quad} * fade + weight * load_value(value_start, token, ${quad});
#endfor
    }

#if team == 1
    var sums = array({% for quad in range(quads) %}sum${quad}, {% endfor %});
    for (var quad = 0; quad < ${quads} && own < p.m; quad++) {
        finish_query(batch * p.m + own, quad, sums[quad], total);
    }
#else
    tops[member] = top;
    workgroupBarrier();
    var highest = top;
    for (var other = 0; other < ${team}; other++) {
        highest = max(highest, tops[other]);
    }
    let fade = exp(top - highest);
#for quad in range(quads)
    parts[member * ${quads + 1} + ${quad}] = sum${quad} * fade;
#endfor
    parts[member * ${quads + 1} + ${quads}] = vec4(total * fade);
    workgroupBarrier();
    if member < ${quads} {
        var sums = vec4(0.0);
        var whole = 0.0;
        for (var other = 0; other < ${team}; other++) {
            sums += parts[other * ${quads + 1} + member];
            whole += parts[other * ${quads + 1} + ${quads}].x;
        }
        finish_query(batch * p.m + own, member, sums, whole);
    }
#endif
}
