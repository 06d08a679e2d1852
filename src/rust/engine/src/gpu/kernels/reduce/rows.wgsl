// Softmax and normalisation.
// A cluster of 1 to 128 invocations takes each row, `width` columns a member at a time.
// Two passes find the row's statistics, and a third, from the cache, writes it.

#include "bindings"
#include "epilogue"
#include "tree"
#set is_softmax = kind in ["softmax", "log_softmax"]

// A maximum and a sum, of which each pass uses one.
alias Partial = vec2<f32>;

fn merge(a: Partial, b: Partial) -> Partial {
    return vec2(max(a.x, b.x), a.y + b.y);
}

#if has_subgroups is defined
fn merge_subgroup(own: Partial) -> Partial {
    return vec2(subgroupMax(own.x), subgroupAdd(own.y));
}
#endif

fn sum_of(x: Results) -> f32 {
    return ${"x.x + x.y + x.z + x.w" if width == 4 else "x"};
}

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let thread = i32(id.thread);
    let row = group_index(id) * CLUSTERS + cluster_of(thread);
    let places = locate(min(row, p.rows - 1));
    let first = member_of(thread) * ${width};

    var shift = 0.0;
#if kind != "rms"
    var own = vec2(-3.4028234e38, 0.0);
    for (var column = first; column < p.columns; column += ${cluster * width}) {
        let x = load_v0(places.v0, column);
        own = merge(own, vec2(${"max(max(x.x, x.y), max(x.z, x.w))" if width == 4 else "x"}, sum_of(x)));
    }
    shift = cluster_total(id, own)${".x" if is_softmax else ".y / f32(p.columns)"};
#endif

    var sum = 0.0;
    for (var column = first; column < p.columns; column += ${cluster * width}) {
        let d = load_v0(places.v0, column) - shift;
        sum += sum_of(${"exp(d)" if is_softmax else "d * d"});
    }
    sum = cluster_total(id, vec2(0.0, sum)).y;

    if row >= p.rows {
        return;
    }
    for (var column = first; column < p.columns; column += ${cluster * width}) {
        let d = load_v0(places.v0, column) - shift;
#if kind == "softmax"
        finish(places, column, exp(d) / sum);
#elif kind == "log_softmax"
        finish(places, column, d - log_f32(sum));
#else
        finish(places, column, d * inverseSqrt(sum / f32(p.columns) + bitcast<f32>(p.epsilon)));
#endif
    }
}
