// A map into a cache, at a place that is read when it runs.
// An invocation takes four neighbouring columns where it can, and else one.
// The first view says how many tokens further on each row lands.

#include "bindings"
#include "epilogue"
#include "each"

#if second_rounded is defined
fn rounded(x: f32) -> f32 {
    return ${second_rounded};
}
#endif

fn element(places: Places, row: i32, column: i32) {
    let shift = clamp(v0[places.v0], 0, p.most) * p.token_stride;
    var moved = places;
    moved.${views[-1].name} += shift;
    finish(moved, column, Results());
#if second_rounded is defined
    let at = places.v2 + shift + column * ${views[2].column_stride};
    let second = load_v1(places.v1, column);
#if width == 4
    v2[at >> 2u] = vec4(rounded(second.x), rounded(second.y), rounded(second.z), rounded(second.w));
#else
    v2[at] = rounded(second);
#endif
#endif
}
