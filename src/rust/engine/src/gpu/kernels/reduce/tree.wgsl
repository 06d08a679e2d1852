// A workgroup as clusters of `cluster` invocations, each with one output or row. The members of a cluster are
// neighbours, or else interleaved with the other clusters, whichever makes neighbouring loads adjacent.

const CLUSTERS = ${threads // cluster};
const MEMBER_STEP = ${1 if cluster_is_adjacent else threads // cluster};

fn thread_of(id: Invocation) -> i32 {
#if has_subgroups is defined
    return i32(in_subgroup_order(id, ${threads}u));
#else
    return i32(id.thread);
#endif
}

fn cluster_of(thread: i32) -> i32 {
#if cluster_is_adjacent
    return quotient(thread, ${cluster});
#else
    return thread & (CLUSTERS - 1);
#endif
}

fn member_of(thread: i32) -> i32 {
    return quotient(thread, MEMBER_STEP) & ${cluster - 1};
}

#if cluster > 1
var<workgroup> posted: array<Partial, ${threads}>;
#endif

// What the kernel's `merge` makes of all members' values. The whole workgroup must call it.
fn cluster_total(id: Invocation, own: Partial) -> Partial {
    let thread = thread_of(id);
    let member = member_of(thread);
    var total = own;
#if has_subgroups is defined
    let size = i32(${threads}u >> firstTrailingBit(id.subgroups));
#for other in [1, 2, 4, 8, 16, 32, 64] if other < cluster
    if ${other} < size {
        total = merge(total, subgroupShuffleXor(total, ${other}u));
    }
#endfor
    if size < ${cluster} {
        workgroupBarrier();
        posted[thread] = total;
        workgroupBarrier();
        total = posted[thread - member];
        for (var other = size; other < ${cluster}; other += size) {
            total = merge(total, posted[thread - member + other]);
        }
    }
#elif cluster > 1
    workgroupBarrier();
    posted[thread] = total;
#for half in [256, 128, 64, 32, 16, 8, 4, 2, 1] if half < cluster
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
