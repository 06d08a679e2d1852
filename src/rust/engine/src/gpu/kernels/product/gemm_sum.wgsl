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
    let given = load_operands(places, column);
    var total = partial[at];
    // Four loads are in flight at a time.
    for (var part = 1; part < p.splits; part += 4) {
#for i in range(4)
        let part${i} = partial[at + min(part + ${i}, p.splits - 1) * p.quads];
#endfor
#for i in range(4)
        total = select(total, total + part${i}, part + ${i} < p.splits);
#endfor
    }
    finish_with(places, column, ${"total" if width == 4 else "total[within & 3]"}, given);
}
