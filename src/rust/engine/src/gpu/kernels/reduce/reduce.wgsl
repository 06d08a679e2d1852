// Sums, products, extremes and their positions.
// A cluster of 1 to 128 invocations takes each output, and its members stride through the reduced elements.
// Their partial results meet within each subgroup, or else in a tree in shared memory.

#include "bindings"
#include "epilogue"
#include "tree"

fn combine(a: ${type}, b: ${type}) -> ${type} {
    return ${combine};
}

#if gives_position
struct Partial {
    value: ${type},
    position: i32,
}

fn is_same(a: ${type}, b: ${type}) -> bool {
#if type[0] == "f"
    return equal_${type}(a, b) != 0 || (is_nan_${type}(a) && is_nan_${type}(b));
#else
    return a == b;
#endif
}

fn merge(a: Partial, b: Partial) -> Partial {
    let best = combine(a.value, b.value);
    let takes_a = is_same(a.value, best) && (a.position < b.position || !is_same(b.value, best));
    return Partial(best, select(b.position, a.position, takes_a));
}
#else
alias Partial = ${type};

fn merge(a: Partial, b: Partial) -> Partial {
    return combine(a, b);
}
#endif

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let thread = thread_of(id);
    let output = group_index(id) * CLUSTERS + cluster_of(thread);
    let position = min(output, p.rows * p.columns - 1);
    let row = quotient(position, p.columns);
    let column = position - row * p.columns;
    let places = locate(row);

#if gives_position
    var own = Partial(${identity}, p.len);
#else
    var own = ${identity};
#endif
    // A member starts `together` loads before it waits for any.
    for (var first = member_of(thread); first < p.len; first += ${together * cluster}) {
#for i in range(together)
        let index${i} = first + ${i * cluster};
        let x${i} = load_v0(places.v0 + reduced(min(index${i}, p.len - 1)), column);
#endfor
#for i in range(together)
        if index${i} < p.len {
#if gives_position
            own = merge(own, Partial(x${i}, index${i}));
#else
            own = merge(own, x${i});
#endif
        }
#endfor
    }
    let total = cluster_total(id, own);
    if output == position && member_of(thread) == 0 {
        finish(places, column, total${".position" if gives_position else ""});
    }
}
