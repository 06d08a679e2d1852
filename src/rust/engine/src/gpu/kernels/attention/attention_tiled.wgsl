// Attention with an online softmax, so that the scores never reach memory.
// A workgroup takes 16 x `rows` queries, and 32 keys a round through shared memory.
// Eight invocations share `rows` queries: each takes four keys of a round, and an eighth of the output's columns.

#include "scores"
#set own_quads = (quads + 7) // 8

const PITCH = ${deep + 1};
var<workgroup> queries: array<vec4<f32>, ${16 * rows} * PITCH>;
var<workgroup> keys: array<vec4<f32>, 32 * PITCH>;
var<workgroup> values: array<vec4<f32>, ${32 * quads}>;
// For each query, the weights of the keys x, x + 8, x + 16 and x + 24 from each invocation x.
var<workgroup> weights: array<vec4<f32>, ${16 * rows * 9}>;
var<workgroup> posted: array<f32, ${16 * rows * 8}>;

@compute @workgroup_size(128)
fn main(id: Invocation) {
    let bands = quotient(p.m + ${16 * rows - 1}, ${16 * rows});
    let batch = quotient(group_index(id), bands);
    if batch >= p.batches {
        return;
    }
    let first = (group_index(id) - batch * bands) * ${16 * rows};
    let x = i32(id.thread % 8u);
    let y = i32(id.thread / 8u);
    let query_start = query_batches(batch);
    let key_start = key_batches(batch);
    let value_start = value_batches(batch);
    let band_span = span_of(batch, first, ${16 * rows});
#for i in range(rows)
    for (var quad = x; quad < ${deep}; quad += 8) {
        queries[(y + ${16 * i}) * PITCH + quad] = load_query(query_start, first + y + ${16 * i}, quad);
    }
    let marks${i} = marks_of(batch, first + y + ${16 * i});
    let span${i} = span_of(batch, first + y + ${16 * i}, 1);
    var top${i} = LOWEST;
    var total${i} = 0.0;
#for j in range(own_quads)
    var sum${i}_${j} = vec4(0.0);
#endfor
#endfor

    for (var start = band_span.x; start < band_span.y; start += 32) {
#for half in [0, 16]
#for quad in range(0, deep, 8)
        let key${half}_${quad} = load_key(key_start, start + y + ${half}, min(x + ${quad}, ${deep - 1}));
#endfor
#for quad in range(0, quads, 8)
        let value${half}_${quad} = load_value(value_start, start + y + ${half}, min(x + ${quad}, ${quads - 1}));
#endfor
#endfor
        workgroupBarrier();
#for half in [0, 16]
#for quad in range(0, deep, 8)
        if x + ${quad} < ${deep} {
            keys[(y + ${half}) * PITCH + x + ${quad}] = key${half}_${quad};
        }
#endfor
#for quad in range(0, quads, 8)
        if x + ${quad} < ${quads} {
            values[(y + ${half}) * ${quads} + x + ${quad}] = select(vec4(0.0), value${half}_${quad}, start + y + ${half} < band_span.y);
        }
#endfor
#endfor
        workgroupBarrier();

#for i in range(rows)
        var scores${i} = vec4(0.0);
#endfor
        for (var quad = 0; quad < ${deep}; quad++) {
#for j in range(4)
            let k${j} = keys[(x + ${8 * j}) * PITCH + quad];
#endfor
#for i in range(rows)
            let q${i} = queries[(y + ${16 * i}) * PITCH + quad];
#for step in range(4)
            scores${i} += q${i}[${step}] * vec4(k0[${step}], k1[${step}], k2[${step}], k3[${step}]);
#endfor
#endfor
        }
        let own = start + x + vec4(0, 8, 16, 24);
#for i in range(rows)
        let is_seen${i} = (own >= vec4(span${i}.x)) & (own < vec4(span${i}.y));
        scores${i} = select(vec4(LOWEST), four_scores(scores${i}, marks${i}, own), is_seen${i});
        posted[${128 * i}u + id.thread] = max(max(scores${i}.x, scores${i}.y), max(scores${i}.z, scores${i}.w));
#endfor
        workgroupBarrier();

#for i in range(rows)
        let old${i} = top${i};
#for other in range(8)
        top${i} = max(top${i}, posted[${128 * i} + 8 * y + ${other}]);
#endfor
        let weight${i} = select(vec4(0.0), exp(scores${i} - top${i}), is_seen${i});
        weights[(y + ${16 * i}) * 9 + x] = weight${i};
        let fade${i} = exp(old${i} - top${i});
        total${i} = total${i} * fade${i} + dot(weight${i}, vec4(1.0));
#for j in range(own_quads)
        sum${i}_${j} *= fade${i};
#endfor
#endfor
        workgroupBarrier();

        for (var other = 0; other < 8; other++) {
#for i in range(rows)
            let w${i} = weights[(y + ${16 * i}) * 9 + other];
#endfor
#for step in range(4)
#for j in range(own_quads)
            let v${step}_${j} = values[(other + ${8 * step}) * ${quads} + min(x + ${8 * j}, ${quads - 1})];
#for i in range(rows)
            sum${i}_${j} += w${i}[${step}] * v${step}_${j};
#endfor
#endfor
#endfor
        }
    }

#for i in range(rows)
    posted[${128 * i}u + id.thread] = total${i};
#endfor
    workgroupBarrier();
#for i in range(rows)
    var whole${i} = 0.0;
#for other in range(8)
    whole${i} += posted[${128 * i} + 8 * y + ${other}];
#endfor
#for j in range(own_quads)
    if first + y + ${16 * i} < p.m && x + ${8 * j} < ${quads} {
        finish_query(batch * p.m + first + y + ${16 * i}, x + ${8 * j}, sum${i}_${j}, whole${i});
    }
#endfor
#endfor
}
