// Merges what a kernel left for each part of a query's keys: sums, then the greatest score and the total.
// An invocation takes four columns of the output.
// Each part is scaled to the greatest score of all.

#include "bindings"
#include "attended"
#include "each"

fn element(places: Places, row: i32, column: i32) {
    let first = row * p.splits * ${quads + 1};
    let end = first + p.splits * ${quads + 1};
    var top = partial[first + ${quads}].x;
    for (var part = first; part < end; part += ${quads + 1}) {
        top = max(top, partial[part + ${quads}].x);
    }
    var sums = vec4(0.0);
    var total = 0.0;
    for (var part = first; part < end; part += ${quads + 1}) {
        let noted = partial[part + ${quads}];
        let scale = exp(noted.x - top);
        sums += scale * partial[part + column / 4];
        total += scale * noted.y;
    }
    finish_query(row, column / 4, sums, total);
}
