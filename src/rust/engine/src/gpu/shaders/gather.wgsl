// Reads by index.
// An invocation takes four columns where they share their indices, and else one.
// Only a part of the data may be bound, and elements from the other parts are left to other dispatches.

#include "bindings"
#include "epilogue"
#include "indexing"
#include "each"

fn element(places: Places, row: i32, column: i32) {
    let start = places.v0 + indexed(places, column) - p.part_start;
    if u32(start + column * ${views[0].column_stride}) < u32(p.part_len) {
        finish(places, column, load_v0(start, column));
    }
}
