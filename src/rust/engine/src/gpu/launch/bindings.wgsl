// The buffers, parameters and layouts of a launch. Every kernel starts with these.

#if "f64" in types
enable wgpu_f64;
#endif
#if stores_f16 or computes_in_f16 is defined
enable f16;
#endif
#if matrix is defined
enable wgpu_cooperative_matrix;
#endif

#for buffer in buffers
#set access = "read_write" if buffer.is_written else "read"
@group(0) @binding(${loop.index0}) var<storage, ${access}> ${buffer.name}: array<${buffer.element}>;
#endfor

#if checks_range is defined
// Reports a finite value from 65,520, which f16 would make infinite. The shift drops the sign.
fn check_range(values: vec4<f32>) {
    if any((bitcast<vec4<u32>>(values) << vec4(1u)) - 0x8effe000u < vec4(0xff000000u - 0x8effe000u)) {
        atomicStore(&overflow[1], 1);
    }
}
#endif

// A view is read and written in its type, however it is stored.
#for buffer in buffers if buffer.value
fn read_${buffer.name}(at: i32) -> ${buffer.value} {
    return ${buffer.value}(${buffer.name}[at]);
}
#if buffer.is_written
fn write_${buffer.name}(at: i32, value: ${buffer.value}) {
    ${buffer.name}[at] = ${buffer.element}(value);
#if buffer.element != buffer.value
    check_range(vec4<f32>(value));
#endif
}
#endif
#endfor

struct Parameters {
#for name in parameters
    ${name}: i32,
#endfor
}

#if pushed
var<immediate> p: Parameters;
#else
@group(0) @binding(${buffers | length}) var<storage, read> p: Parameters;
#endif

// Positions are never negative, and unsigned division is the cheaper one.
fn quotient(a: i32, b: i32) -> i32 {
    return i32(u32(a) / u32(b));
}

struct Invocation {
    @builtin(workgroup_id) group: vec3<u32>,
    @builtin(num_workgroups) groups: vec3<u32>,
    @builtin(local_invocation_index) thread: u32,
#if has_subgroups is defined
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_invocation_id) in_subgroup: u32,
#endif
#if matrix is defined
    @builtin(subgroup_size) subgroup_size: u32,
#endif
}

#if has_subgroups is defined
// A number for each of a workgroup's `threads`, by which the members of a subgroup are neighbours. The size is found
// from the count, as some drivers run smaller subgroups than they report.
fn in_subgroup_order(id: Invocation, threads: u32) -> u32 {
    return id.subgroup * (threads >> firstTrailingBit(id.subgroups)) + id.in_subgroup;
}
#endif

// More workgroups than one axis allows are folded onto two, which may add a few that have nothing to do.
fn group_index(id: Invocation) -> i32 {
    return i32(id.group.y * id.groups.x + id.group.x);
}

#for layout in layouts
fn ${layout.name}(position: i32) -> i32 {
    var rest = position;
    var at = p.${layout.name}_base;
#for axis in range(1, layout.rank) | reverse
    let outer${axis} = quotient(rest, p.${layout.name}_size${axis});
    at += (rest - outer${axis} * p.${layout.name}_size${axis}) * p.${layout.name}_stride${axis};
    rest = outer${axis};
#endfor
#if layout.rank > 0
    at += rest * p.${layout.name}_stride0;
#endif
    return at;
}
#endfor
