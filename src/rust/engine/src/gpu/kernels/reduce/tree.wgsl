// A workgroup as clusters of `cluster` invocations, each with one output or row. The members of a cluster
// are neighbours, or else interleaved with the other clusters, whichever makes neighbouring loads adjacent.

const CLUSTERS = ${threads // cluster};
const MEMBER_STEP = ${1 if cluster_is_adjacent else threads // cluster};

fn cluster_of(thread: i32) -> i32 {
    return ${"thread / " ~ cluster if cluster_is_adjacent else "thread % CLUSTERS"};
}

fn member_of(thread: i32) -> i32 {
    return ${"thread % " ~ cluster if cluster_is_adjacent else "thread / CLUSTERS"};
}

#if cluster > 1
var<workgroup> posted: array<Partial, ${threads}>;
#endif

// What the kernel's `merge` makes of all members' values. The whole workgroup must call it.
fn cluster_total(id: Invocation, own: Partial) -> Partial {
    let thread = i32(id.thread);
    var total = own;
#if has_subgroups is defined
    // The cluster is the whole workgroup, so nothing depends on a subgroup's size or on which members it holds.
    total = merge_subgroup(own);
    let is_first = subgroupMin(thread) == thread;
    workgroupBarrier();
    if is_first {
        posted[id.subgroup] = total;
    }
    workgroupBarrier();
    total = posted[0];
    for (var other = 1u; other < id.subgroups; other++) {
        total = merge(total, posted[other]);
    }
#elif cluster > 1
    let member = member_of(thread);
    workgroupBarrier();
    posted[thread] = total;
#for half in [64, 32, 16, 8, 4, 2, 1] if half < cluster
    workgroupBarrier();
    if member < ${half} {
        total = merge(total, posted[thread + ${half} * MEMBER_STEP]);
        posted[thread] = total;
    }
#endfor
    workgroupBarrier();
    total = posted[thread - member * MEMBER_STEP];
#endif
    return total;
}
