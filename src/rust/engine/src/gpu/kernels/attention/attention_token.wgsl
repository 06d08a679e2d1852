// Attention with an online softmax for a decoder's few queries, where the time is that of waiting for the cache.
// A workgroup takes one query and one part of its keys. Eight neighbours in a subgroup share the features of `together`
// keys a round, and start all their loads at once. Each such cluster has a softmax of its own, and they merge at the end.

#include "scores"
#set clusters = threads // 8
#set own_deep = range(0, deep, 8)
#set own_quads = range(0, quads, 8)

var<workgroup> tops: array<f32, ${clusters}>;
// For each cluster its sums, and then the total of its weights.
const PITCH = ${quads + 1};
var<workgroup> posted: array<vec4<f32>, ${clusters} * PITCH>;

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let splits = ${"p.splits" if is_split else "1"};
    let row = quotient(group_index(id), splits);
    let split = group_index(id) - row * splits;
    let batch = quotient(row, p.m);
    if batch >= p.batches {
        return;
    }
    let query = row - batch * p.m;
    let thread = i32(in_subgroup_order(id, ${threads}u));
    let cluster = thread >> 3u;
    let member = thread & 7;
    let key_start = key_batches(batch);
    let value_start = value_batches(batch);
    let marks = marks_of(batch, query);
    let span = span_of(batch, query, 1);
#for d in own_deep
    let q${d} = select(vec4(0.0), load_query(query_batches(batch), query, min(member + ${d}, ${deep - 1})), member + ${d} < ${deep});
#endfor
#for j in own_quads
    var sum${j} = vec4(0.0);
#endfor
    var top = LOWEST;
    var total = 0.0;

    const ROUND = ${clusters * together};
    for (var start = span.x + ROUND * split; start < span.y; start += ROUND * splits) {
        // No key past the span is read, since it may hold anything.
#for i in range(together)
        let token${i} = min(start + ${i * clusters} + cluster, span.y - 1);
#for d in own_deep
        let key${i}_${d} = load_key(key_start, token${i}, min(member + ${d}, ${deep - 1}));
#endfor
#endfor
#for i in range(together)
#for j in own_quads
        let value${i}_${j} = load_value(value_start, token${i}, min(member + ${j}, ${quads - 1}));
#endfor
#endfor
        let old = top;
#for i in range(together)
        var product${i} = 0.0;
#for d in own_deep
        product${i} += select(0.0, dot(q${d}, key${i}_${d}), member + ${d} < ${deep});
#endfor
#for other in [1, 2, 4]
        product${i} += subgroupShuffleXor(product${i}, ${other}u);
#endfor
        let is_seen${i} = start + ${i * clusters} + cluster < span.y;
        let score${i} = select(LOWEST, score(product${i}, marks, token${i}), is_seen${i});
        top = max(top, score${i});
#endfor
        let fade = exp(old - top);
        total *= fade;
#for j in own_quads
        sum${j} *= fade;
#endfor
#for i in range(together)
        let weight${i} = select(0.0, exp(score${i} - top), is_seen${i});
        total += weight${i};
#for j in own_quads
        sum${j} += select(vec4(0.0), weight${i} * value${i}_${j}, is_seen${i});
#endfor
#endfor
    }

    if member == 0 {
        tops[cluster] = top;
    }
    workgroupBarrier();
    var greatest = LOWEST;
#for other in range(0, clusters, 8)
    greatest = max(greatest, tops[${other} + member]);
#endfor
#for other in [1, 2, 4]
    greatest = max(greatest, subgroupShuffleXor(greatest, ${other}u));
#endfor
    let scale = exp(top - greatest);
#for j in own_quads
    if member + ${j} < ${quads} {
        posted[cluster * PITCH + member + ${j}] = scale * sum${j};
    }
#endfor
    if member == 0 {
        posted[cluster * PITCH + ${quads}] = vec4(scale * total);
    }
    workgroupBarrier();

    // A cluster adds up one vector of all the clusters' sums.
    for (var first = 0; first < ${quads}; first += ${clusters}) {
        let quad = min(first + cluster, ${quads - 1});
        var sums = vec4(0.0);
        var whole = 0.0;
#for other in range(0, clusters, 8)
        sums += posted[(${other} + member) * PITCH + quad];
        whole += posted[(${other} + member) * PITCH + ${quads}].x;
#endfor
#for other in [1, 2, 4]
        sums += subgroupShuffleXor(sums, ${other}u);
        whole += subgroupShuffleXor(whole, ${other}u);
#endfor
        if member == 0 && first + cluster < ${quads} {
            finish_part(row, split, quad, sums, greatest, whole);
        }
    }
}
