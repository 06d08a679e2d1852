// A map into a cache, at a place that is read when it runs.
// An invocation takes four neighbouring columns where it can, and else one.
// The first view says how many tokens further on each row lands.

#include "bindings"
#include "epilogue"
#include "each"

fn element(places: Places, row: i32, column: i32) {
    var moved = places;
    moved.${views[-1].name} += clamp(v0[places.v0], 0, p.most) * p.token_stride;
    finish(moved, column, Results());
}
