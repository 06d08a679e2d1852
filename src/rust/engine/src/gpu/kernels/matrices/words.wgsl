// The shared memory of a kernel with cooperative matrices, as words of 16 bytes: eight f16, or four float32 sums.
// A kernel that transposes a tile stores half a word at a time, so its array has each word in two parts.

#if transposes
const PARTS = 2;
var<workgroup> words: array<vec2<f32>, ${2 * shared_words}>;

fn sums_at(at: i32) -> vec4<f32> {
    return vec4(words[2 * at], words[2 * at + 1]);
}

fn put_sums(at: i32, sums: vec4<f32>) {
    words[2 * at] = sums.xy;
    words[2 * at + 1] = sums.zw;
}
#else
const PARTS = 1;
var<workgroup> words: array<vec4<f32>, ${shared_words}>;

fn sums_at(at: i32) -> vec4<f32> {
    return words[at];
}

fn put_sums(at: i32, sums: vec4<f32>) {
    words[at] = sums;
}
#endif

fn put(at: i32, word: vec4<u32>) {
    put_sums(at, bitcast<vec4<f32>>(word));
}

fn in_f16(values: vec4<f32>) -> vec2<u32> {
    return bitcast<vec2<u32>>(vec4<f16>(values));
}

// Kernels are written for subgroups of `subgroup_size`. Where the true ones are smaller, the first of them hold the
// fragments, and several together stand for one in all other work.
fn has_whole_subgroups(id: Invocation) -> bool {
    return id.subgroup_size == ${subgroup_size}u;
}

fn has_fragments(id: Invocation) -> bool {
    return has_whole_subgroups(id) || id.subgroup < ${subgroups}u;
}

fn thread_of(id: Invocation) -> u32 {
    return id.subgroup * id.subgroup_size + id.in_subgroup;
}

// For memory that one subgroup has to itself.
fn await_subgroup(id: Invocation) {
    if has_whole_subgroups(id) {
        subgroupBarrier();
    } else {
        workgroupBarrier();
    }
}
