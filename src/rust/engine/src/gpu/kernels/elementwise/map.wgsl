// An element-wise formula, or a copy, over strided views of any rank.
// An invocation takes four neighbouring columns where it can, and else one.
// Views whose columns are adjacent and aligned move as vectors.

#include "bindings"
#include "epilogue"
#include "each"

fn element(places: Places, row: i32, column: i32) {
    finish(places, column, Results());
}
