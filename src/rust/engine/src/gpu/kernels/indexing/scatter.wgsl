// Writes by index.
// An invocation applies `run` updates in order: all those that could meet in one element, if they combine.
// There is no epilogue.

#include "bindings"
#include "epilogue"
#include "indexing"
#set output = views[-1]

@compute @workgroup_size(128)
fn main(id: Invocation) {
    let invocation = group_index(id) * 128 + i32(id.thread);
    if invocation >= quotient(p.rows * p.columns, p.run) {
        return;
    }
    for (var position = invocation * p.run; position < (invocation + 1) * p.run; position++) {
        let row = quotient(position, p.columns);
        let column = position - row * p.columns;
        let places = locate(row);
        let at = places.${output.name} + column * ${output.column_stride} + indexed(places, column);
        let a = ${output.name}[at];
        let b = load_v0(places.v0, column);
        ${output.name}[at] = ${combine};
    }
}
