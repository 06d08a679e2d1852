// The entry point of the kernels that give each `width` columns of the output to one invocation, which
// calls the kernel's own `element`.

@compute @workgroup_size(128)
fn main(
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
) {
    let position = (group_index(group, groups) * 128 + i32(thread)) * ${width};
    let row = quotient(position, p.columns);
    if row < p.rows {
        element(locate(row), row, position - row * p.columns);
    }
}
