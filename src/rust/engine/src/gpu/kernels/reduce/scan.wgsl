// Running sums and products.
// A cluster of 1 to 128 invocations takes each row, and each member one stretch of it.
// A member reduces its stretch, takes in the totals of the members before it, and goes over it again.

#include "bindings"
#include "epilogue"
#include "tree"

alias Partial = ${type};

fn merge(a: Partial, b: Partial) -> Partial {
    return ${combine};
}

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let thread = i32(id.thread);
    let row = group_index(id) * CLUSTERS + cluster_of(thread);
    let places = locate(min(row, p.rows - 1));
    let stretch = quotient(p.columns + ${cluster - 1}, ${cluster});
    let first = member_of(thread) * stretch;
    let end = min(first + stretch, p.columns);

    var total = ${identity};
#if cluster > 1
    var own = total;
    for (var column = first; column < end; column++) {
        own = merge(own, load_v0(places.v0, column));
    }
    posted[thread] = own;
    workgroupBarrier();
    for (var back = member_of(thread); back > 0; back--) {
        total = merge(total, posted[thread - back * MEMBER_STEP]);
    }
#endif
    for (var column = first; column < end && row < p.rows; column++) {
        total = merge(total, load_v0(places.v0, column));
        finish(places, column, total);
    }
}
