//! From WGSL to SPIR-V with naga, and the corrections that its output needs for Vulkan.

use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rustc_hash::FxHashSet;

const HEADER_WORDS: usize = 5;
const ID_BOUND: usize = 3;

const NAME: u32 = 5;
const MEMBER_NAME: u32 = 6;
const EXTENSION: u32 = 10;
const MEMORY_MODEL: u32 = 14;
const ENTRY_POINT: u32 = 15;
const EXECUTION_MODE: u32 = 16;
const CAPABILITY: u32 = 17;
const TYPE_FLOAT: u32 = 22;
const TYPE_ARRAY: u32 = 28;
const TYPE_POINTER: u32 = 32;
const CONSTANT: u32 = 43;
const FUNCTION: u32 = 54;
const LOAD: u32 = 61;
const STORE: u32 = 62;
const ACCESS_CHAIN: u32 = 65;
const DECORATE: u32 = 71;
/// Negation, addition, subtraction, multiplication and division.
const FLOAT_ARITHMETIC: [u32; 5] = [127, 129, 131, 133, 136];
const CONTROL_BARRIER: u32 = 224;
const MATRIX_LOAD: u32 = 4457;
const MATRIX_STORE: u32 = 4458;

/// Its code, and then its operands.
type Instruction = Vec<u32>;

/// `keeps_nan_in` is the device's.
pub fn translate(source: &str, keeps_nan_in: &[u32]) -> Result<Vec<u32>, String> {
    let mut module = naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    naga::compact::compact(&mut module, naga::compact::KeepUnused::No);
    // The choice of kernels sees to it that a shader uses only what its device has.
    // A workgroup's job is the same for all its invocations, which naga's analysis of uniformity cannot see.
    let checks = ValidationFlags::all() - ValidationFlags::CONTROL_FLOW_UNIFORMITY;
    let info = Validator::new(checks, Capabilities::all()).validate(&module);
    let info = info.map_err(|error| error.emit_to_string(source))?;
    // The templates keep their own bounds, write shared memory before they read it, and guard their divisions.
    let options = spv::Options {
        lang_version: (1, 3),
        flags: spv::WriterFlags::DEBUG,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: false,
        ..spv::Options::default()
    };
    let mut words = spv::write_vec(&module, &info, &options, None).map_err(|error| error.to_string())?;

    let mut rest = &words[HEADER_WORDS..];
    let whole = std::iter::from_fn(|| rest.split_off(..(*rest.first()? >> 16) as usize));
    let mut code: Vec<Instruction> = whole.map(|op| [&[op[0] & 0xffff], &op[1..]].concat()).collect();
    words.truncate(HEADER_WORDS);
    keep_order_of_formulas(&mut code);
    keep_nan_and_infinity(&mut code, keeps_nan_in);
    code.retain(|op| op[0] != NAME && op[0] != MEMBER_NAME);
    strip_workgroup_strides(&mut code);
    share_workgroup_memory(&mut code, &mut words[ID_BOUND]);
    for mut op in code {
        op[0] |= (op.len() as u32) << 16;
        words.append(&mut op);
    }
    Ok(words)
}

/// A driver may reorder or fuse any float arithmetic that is not marked, and would make `x` of `(x + k) - k`.
/// What a graph spells out lies in the functions whose names start with `exact_`. A kernel's own sums stay free.
fn keep_order_of_formulas(code: &mut Vec<Instruction>) {
    const NO_CONTRACTION: u32 = 42;
    let is_exact = |name: &[u32]| name.iter().flat_map(|word| word.to_le_bytes()).take(6).eq(*b"exact_");
    let exact: Vec<u32> =
        code.iter().filter(|op| op[0] == NAME && is_exact(&op[2..])).map(|op| op[1]).collect();
    let mut marks = Vec::new();
    let mut is_inside = false;
    for op in code.iter() {
        if op[0] == FUNCTION {
            is_inside = exact.contains(&op[2]);
        } else if is_inside && FLOAT_ARITHMETIC.contains(&op[0]) {
            marks.push(vec![DECORATE, op[2], NO_CONTRACTION]);
        }
    }
    let first = code.iter().position(|op| op[0] == DECORATE).expect("every kernel has a binding");
    code.splice(first..first, marks);
}

/// A driver may assume that no float is NaN or infinite unless the shader asks otherwise, and Metal does. It asks
/// for each of its float types that has one of these `widths`.
fn keep_nan_and_infinity(code: &mut Vec<Instruction>, widths: &[u32]) {
    const PRESERVE_MODE: u32 = 4461;
    const PRESERVE_CAPABILITY: u32 = 4466;
    let entry = code.iter().position(|op| op[0] == ENTRY_POINT).expect("every kernel has an entry point");
    let floats = code.iter().filter(|op| op[0] == TYPE_FLOAT && widths.contains(&op[2]));
    let modes = Vec::from_iter(floats.map(|op| vec![EXECUTION_MODE, code[entry][2], PRESERVE_MODE, op[2]]));
    if modes.is_empty() {
        return;
    }
    code.splice(entry + 1..entry + 1, modes);
    let name = b"SPV_KHR_float_controls\0\0".as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let extension = [EXTENSION].into_iter().chain(name).collect();
    let capabilities = code.iter().take_while(|op| op[0] == CAPABILITY).count();
    code.splice(capabilities..capabilities, [vec![CAPABILITY, PRESERVE_CAPABILITY], extension]);
}

/// naga gives every array a stride, which Vulkan forbids in workgroup memory. Our buffers are all arrays of
/// open length, so the arrays of fixed length are the ones to strip.
fn strip_workgroup_strides(code: &mut Vec<Instruction>) {
    const ARRAY_STRIDE: u32 = 6;
    let arrays: Vec<u32> = code.iter().filter(|op| op[0] == TYPE_ARRAY).map(|op| op[1]).collect();
    code.retain(|op| !(op[0] == DECORATE && op[2] == ARRAY_STRIDE && arrays.contains(&op[1])));
}

/// Cooperative matrices bring Vulkan's memory model. There a barrier orders only the accesses that are marked as
/// not private, and passes writes on only if it is told to. naga says neither.
fn share_workgroup_memory(code: &mut Vec<Instruction>, next_id: &mut u32) {
    const VULKAN: u32 = 3;
    const WORKGROUP: u32 = 4;
    const NON_PRIVATE: u32 = 0x20;
    const AVAILABLE_AND_VISIBLE: u32 = 0x6000;
    let is_vulkan = code.iter().any(|op| op[0] == MEMORY_MODEL && op[2] == VULKAN);
    let semantics = code.iter().find(|op| is_vulkan && op[0] == CONTROL_BARRIER).map(|op| op[3]);
    let Some(at) = code.iter().position(|op| op[0] == CONSTANT && Some(op[2]) == semantics) else { return };
    let sharing = *next_id;
    *next_id += 1;
    code.insert(at, vec![CONSTANT, code[at][1], sharing, code[at][3] | AVAILABLE_AND_VISIBLE]);

    // The types of pointers into workgroup memory, and the pointers of those types.
    let mut shared = FxHashSet::default();
    for op in code {
        match op[0] {
            TYPE_POINTER if op[2] == WORKGROUP => _ = shared.insert(op[1]),
            ACCESS_CHAIN if shared.contains(&op[1]) => _ = shared.insert(op[2]),
            LOAD | MATRIX_LOAD if shared.contains(&op[3]) => op.push(NON_PRIVATE),
            STORE | MATRIX_STORE if shared.contains(&op[1]) => op.push(NON_PRIVATE),
            CONTROL_BARRIER if Some(op[3]) == semantics => op[3] = sharing,
            _ => {}
        }
    }
}
