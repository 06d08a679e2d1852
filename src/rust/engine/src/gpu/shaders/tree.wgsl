// A workgroup of 128 as teams of `team` invocations, each with one output or row. The members of a team
// are neighbours, or else interleaved with the other teams, whichever makes neighbouring loads adjacent.

const TEAMS = ${128 // team};
const MEMBER_STEP = ${1 if team_is_adjacent else 128 // team};

fn team_of(thread: i32) -> i32 {
    return ${"thread / " ~ team if team_is_adjacent else "thread % TEAMS"};
}

fn member_of(thread: i32) -> i32 {
    return ${"thread % " ~ team if team_is_adjacent else "thread / TEAMS"};
}

#if team > 1
var<workgroup> posted: array<Partial, 128>;
#endif

// What the kernel's `merge` makes of all members' values. The whole workgroup must call it.
fn team_total(thread: i32, own: Partial) -> Partial {
    var total = own;
#if team > 1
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
