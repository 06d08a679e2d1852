// A workgroup as teams of `team` invocations, each with one output or row. The members of a team
// are neighbours, or else interleaved with the other teams, whichever makes neighbouring loads adjacent.

const TEAMS = ${threads // team};
const MEMBER_STEP = ${1 if team_is_adjacent else threads // team};

fn team_of(thread: i32) -> i32 {
    return ${"thread / " ~ team if team_is_adjacent else "thread % TEAMS"};
}

fn member_of(thread: i32) -> i32 {
    return ${"thread % " ~ team if team_is_adjacent else "thread / TEAMS"};
}

#if team > 1
var<workgroup> posted: array<Partial, ${threads}>;
#endif

// What the kernel's `merge` makes of all members' values. The whole workgroup must call it.
fn team_total(id: Invocation, own: Partial) -> Partial {
    let thread = i32(id.thread);
    var total = own;
#if has_subgroups is defined
    // The team is the whole workgroup, so nothing depends on a subgroup's size or on which members it holds.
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
#elif team > 1
    let member = member_of(thread);
    workgroupBarrier();
    posted[thread] = total;
#for half in [64, 32, 16, 8, 4, 2, 1] if half < team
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
