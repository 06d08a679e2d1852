// The entry point of the kernels that give each `width` columns of the output to one invocation, which
// calls the kernel's own `element`.

@compute @workgroup_size(128)
fn main(id: Invocation) {
    let position = (group_index(id) * 128 + i32(id.thread)) * ${width};
    let row = quotient(position, p.columns);
    if row < p.rows {
        element(locate(row), row, position - row * p.columns);
    }
}
