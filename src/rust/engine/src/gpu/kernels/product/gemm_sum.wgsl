// Adds up the parts of a product whose depth was split among workgroups, and runs its epilogue.
// An invocation takes four neighbouring columns where it can, and else one.
// The parts are added in order, so the result is the same at every run.

#include "bindings"
#include "epilogue"
#include "each"

fn element(places: Places, row: i32, column: i32) {
    let group = ${"quotient(column, p.n)" if is_grouped else "0"};
    let within = column - group * p.n;
    let at = (group * p.m + row) * ((p.n + 3) >> 2u) + (within >> 2u);
    var total = partial[at];
    for (var part = 1; part < p.splits; part++) {
        total += partial[at + part * p.quads];
    }
    finish(places, column, total${"" if width == 4 else "[within & 3]"});
}
