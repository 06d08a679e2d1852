// An element-wise formula, or a copy, whose first view runs down the rows where the output runs along them.
// A workgroup takes 32 x 32 elements of that view through shared memory,
// so that neighbouring invocations both load and store neighbouring elements.

#include "bindings"
#include "epilogue"

// The spare element after each row puts a column's elements in different banks.
var<workgroup> tile: array<Results, 32 * 33>;

@compute @workgroup_size(128)
fn main(id: Invocation) {
    let across = quotient(p.columns + 31, 32);
    let band = quotient(group_index(id), across);
    let row = 32 * band;
    let column = 32 * (group_index(id) - band * across);
    let x = i32(id.thread % 32u);
    let y = i32(id.thread / 32u);

    let start = locate(min(row + x, p.rows - 1)).v0;
#for i in range(0, 32, 4)
    tile[33 * x + y + ${i}] = load_v0(start, min(column + y + ${i}, p.columns - 1));
#endfor
    workgroupBarrier();
    for (var i = y; i < 32; i += 4) {
        if row + i < p.rows && column + x < p.columns {
            finish(locate(row + i), column + x, tile[33 * i + x]);
        }
    }
}
