// Softmax and normalisation.
// A cluster of 1 to 128 invocations takes each row, `width` columns a member at a time.
// Two passes find the row's statistics, and a third writes it. A member that has `held` parts or fewer loads them once.

#include "bindings"
#include "epilogue"
#include "tree"
#set is_softmax = kind in ["softmax", "log_softmax"]

// A maximum and a sum, of which each pass uses one.
alias Partial = vec2<f32>;

fn merge(a: Partial, b: Partial) -> Partial {
    return vec2(max(a.x, b.x), a.y + b.y);
}

fn partial_of(x: Results) -> Partial {
#if width == 4
    return vec2(max(max(x.x, x.y), max(x.z, x.w)), x.x + x.y + x.z + x.w);
#else
    return vec2(x, x);
#endif
}

// Calls its body with `column`, `x` and `given` for each of the member's parts.
#macro for_own_parts()
#for part in range(held)
    if first + ${part * cluster * width} < p.columns {
        let column = first + ${part * cluster * width};
        let x = x${part};
        let given = given${part};
        ${caller()}
    }
#else
    for (var column = first; column < p.columns; column += ${cluster * width}) {
        let x = load_v0(places.v0, column);
        let given = load_operands(places, column);
        ${caller()}
    }
#endfor
#endmacro

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let thread = thread_of(id);
    let row = group_index(id) * CLUSTERS + cluster_of(thread);
    let places = locate(min(row, p.rows - 1));
    let first = member_of(thread) * ${width};
#for part in range(held)
    let column${part} = min(first + ${part * cluster * width}, p.columns - ${width});
    let x${part} = load_v0(places.v0, column${part});
    let given${part} = load_operands(places, column${part});
#endfor

    var shift = 0.0;
#if kind != "rms"
    var own = vec2(-3.4028234e38, 0.0);
#call for_own_parts()
        own = merge(own, partial_of(x));
#endcall
    let found = cluster_total(id, own);
    shift = ${"found.x" if is_softmax else "found.y / f32(p.columns)"};
#endif

    var sum = 0.0;
#call for_own_parts()
        let d = x - shift;
        sum += partial_of(${"exp(d)" if is_softmax else "d * d"}).y;
#endcall
    sum = cluster_total(id, vec2(0.0, sum)).y;

    if row >= p.rows {
        return;
    }
#call for_own_parts()
#if kind == "softmax"
        finish_with(places, column, exp(x - shift) / sum, given);
#elif kind == "log_softmax"
        finish_with(places, column, x - shift - log_f32(sum), given);
#else
        finish_with(places, column, (x - shift) * inverseSqrt(sum / f32(p.columns) + bitcast<f32>(p.epsilon)), given);
#endif
#endcall
}
