//! From WGSL to SPIR-V with naga, and the corrections that its output needs for Vulkan.

use std::collections::BTreeSet;

use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};
use rustc_hash::FxHashSet;
use vulkan::{DeviceInfo, MatrixShape};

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
const TYPE_RUNTIME_ARRAY: u32 = 29;
const TYPE_STRUCT: u32 = 30;
const TYPE_POINTER: u32 = 32;
const CONSTANT: u32 = 43;
const FUNCTION: u32 = 54;
const LOAD: u32 = 61;
const STORE: u32 = 62;
const ACCESS_CHAIN: u32 = 65;
const DECORATE: u32 = 71;
const MEMBER_DECORATE: u32 = 72;
/// Negation, addition, subtraction, multiplication and division.
const FLOAT_ARITHMETIC: [u32; 5] = [127, 129, 131, 133, 136];
const CONTROL_BARRIER: u32 = 224;
const TYPE_MATRIX: u32 = 4456;
const MATRIX_LOAD: u32 = 4457;
const MATRIX_STORE: u32 = 4458;

/// Its code, and then its operands.
type Instruction = Vec<u32>;

/// Unless the shader `computes_in_f16`, it only loads, converts and stores that type.
pub fn translate(source: &str, computes_in_f16: bool, device: &DeviceInfo) -> Result<Vec<u32>, String> {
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
    code.retain(|op| op[0] != NAME && op[0] != MEMBER_NAME);
    strip_layouts_outside_buffers(&mut code);
    declare_f16(&mut code, computes_in_f16);
    if let Some(shape) = device.has.matrices {
        give_factors_f16(&mut code, &mut words[ID_BOUND]);
        resize_matrices(&mut code, shape, &mut words[ID_BOUND]);
    }
    control_floats(&mut code, device);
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

/// Unless a shader asks otherwise, a driver may assume that no float is NaN or infinite, as Metal does. It may also
/// flush the subnormals of f16, and truncate to it, which would shrink each layer's results a little.
fn control_floats(code: &mut Vec<Instruction>, device: &DeviceInfo) {
    /// A capability, and its execution mode.
    const KEEP_SUBNORMALS: [u32; 2] = [4464, 4459];
    const KEEP_NAN: [u32; 2] = [4466, 4461];
    const ROUND_TO_NEAREST: [u32; 2] = [4467, 4462];
    let offered = |width: u32| {
        let controls = [
            (KEEP_NAN, device.keeps_nan_in.contains(&width)),
            (KEEP_SUBNORMALS, width == 16 && device.has.f16_subnormals),
            (ROUND_TO_NEAREST, width == 16 && device.has.f16_rounding),
        ];
        controls.into_iter().filter(|control| control.1).map(move |control| (control.0, width))
    };
    let wanted = Vec::from_iter(code.iter().filter(|op| op[0] == TYPE_FLOAT).flat_map(|op| offered(op[2])));
    if wanted.is_empty() {
        return;
    }
    let entry = code.iter().position(|op| op[0] == ENTRY_POINT).expect("every kernel has an entry point");
    let main = code[entry][2];
    let modes = wanted.iter().map(|&([_, mode], width)| vec![EXECUTION_MODE, main, mode, width]);
    code.splice(entry + 1..entry + 1, modes);

    let name = b"SPV_KHR_float_controls\0\0".as_chunks().0.iter().copied().map(u32::from_le_bytes);
    let extension = [EXTENSION].into_iter().chain(name).collect();
    let capabilities =
        BTreeSet::from_iter(wanted.iter().map(|&([capability, _], _)| vec![CAPABILITY, capability]));
    let end = code.iter().take_while(|op| op[0] == CAPABILITY).count();
    code.splice(end..end, capabilities.into_iter().chain([extension]));
}

/// naga gives every array a stride and every member an offset, which Vulkan allows only in buffers and push constants.
fn strip_layouts_outside_buffers(code: &mut Vec<Instruction>) {
    const ARRAY_STRIDE: u32 = 6;
    const OFFSET: u32 = 35;
    const PUSH_CONSTANT: u32 = 9;
    const STORAGE_BUFFER: u32 = 12;
    // A type is declared after its parts.
    let mut in_buffers = FxHashSet::default();
    for op in code.iter().rev() {
        match op[0] {
            TYPE_POINTER if [PUSH_CONSTANT, STORAGE_BUFFER].contains(&op[2]) => in_buffers.extend([op[3]]),
            TYPE_ARRAY | TYPE_RUNTIME_ARRAY | TYPE_STRUCT if in_buffers.contains(&op[1]) => {
                in_buffers.extend(op[2..].iter().copied())
            }
            _ => {}
        }
    }
    code.retain(|op| match op[..] {
        [DECORATE, id, ARRAY_STRIDE, _] | [MEMBER_DECORATE, id, _, OFFSET, _] => in_buffers.contains(&id),
        _ => true,
    });
}

/// naga asks for every ability of f16 at once. This keeps those that the shader uses.
fn declare_f16(code: &mut Vec<Instruction>, computes_in_f16: bool) {
    const FLOAT16: u32 = 9;
    const F16_IN_UNIFORMS: u32 = 4434;
    code.retain(|op| op[..] != [CAPABILITY, F16_IN_UNIFORMS] && op[..] != [CAPABILITY, FLOAT16]);
    if computes_in_f16 {
        code.insert(0, vec![CAPABILITY, FLOAT16]);
    }
}

/// naga gives a matrix the type of the memory that it is loaded from. SPIR-V lets them differ, so that f16 factors and
/// float32 sums can take turns in one array.
fn give_factors_f16(code: &mut Vec<Instruction>, next_id: &mut u32) {
    const SUMS: u32 = 2;
    let Some(first) = code.iter().position(|op| op[0] == TYPE_MATRIX) else { return };
    let is_f16 = |op: &Instruction| op[0] == TYPE_FLOAT && op[2] == 16;
    let declared = code.iter().position(is_f16).unwrap_or_else(|| {
        code.insert(first, vec![TYPE_FLOAT, *next_id, 16]);
        *next_id += 1;
        first
    });
    let f16 = code[declared][1];
    // A type is declared before its first use.
    if declared > first {
        code[first..=declared].rotate_right(1);
    }
    for at in first..code.len() {
        if code[at][0] == TYPE_MATRIX && constant(code, code[at][6])[3] != SUMS {
            code[at][2] = f16;
        }
    }
}

/// The instruction that declares it.
fn constant(code: &[Instruction], id: u32) -> &Instruction {
    code.iter().find(|op| op[0] == CONSTANT && op[2] == id).expect("the operand is a constant")
}

/// WGSL has square matrices only. Each takes the size that the device has for its role.
fn resize_matrices(code: &mut Vec<Instruction>, shape: MatrixShape, next_id: &mut u32) {
    let MatrixShape { rows, columns, depth } = shape;
    let sizes_by_role = [[rows, depth], [depth, columns], [rows, columns]];
    for at in (0..code.len()).rev() {
        let [TYPE_MATRIX, _, _, _, _, _, role] = code[at][..] else { continue };
        let role = constant(code, role);
        let integer = role[1];
        let sizes = sizes_by_role[role[3] as usize];
        let ids = [*next_id, *next_id + 1];
        *next_id += 2;
        code[at][4..6].copy_from_slice(&ids);
        code.splice(at..at, [0, 1].map(|axis| vec![CONSTANT, integer, ids[axis], sizes[axis] as u32]));
    }
}

/// Cooperative matrices bring Vulkan's memory model. There a barrier orders only the accesses that are marked as
/// not private, and passes writes on only if it is told to. naga says neither, nor that its atomics have the scope of
/// the device, nor that a subgroup's barrier is for workgroup memory.
fn share_workgroup_memory(code: &mut Vec<Instruction>, next_id: &mut u32) {
    const VULKAN: u32 = 3;
    const WORKGROUP: u32 = 4;
    const DEVICE_SCOPE: u32 = 5346;
    const NON_PRIVATE: u32 = 0x20;
    /// Acquire and release, of workgroup memory, with writes made available and visible.
    const SHARES_WORKGROUP_MEMORY: u32 = 0x8 | 0x100 | 0x6000;
    let is_vulkan = code.iter().any(|op| op[0] == MEMORY_MODEL && op[2] == VULKAN);
    if is_vulkan {
        code.insert(0, vec![CAPABILITY, DEVICE_SCOPE]);
    }
    let Some(barrier) = code.iter().find(|op| is_vulkan && op[0] == CONTROL_BARRIER) else { return };
    let semantics = barrier[3];
    let at = code.iter().position(|op| op[0] == CONSTANT && op[2] == semantics).expect("it is a constant");
    let sharing = *next_id;
    *next_id += 1;
    code.insert(at, vec![CONSTANT, code[at][1], sharing, SHARES_WORKGROUP_MEMORY]);

    // The types of pointers into workgroup memory, and the pointers of those types.
    let mut shared = FxHashSet::default();
    for op in code {
        match op[0] {
            TYPE_POINTER if op[2] == WORKGROUP => _ = shared.insert(op[1]),
            ACCESS_CHAIN if shared.contains(&op[1]) => _ = shared.insert(op[2]),
            LOAD | MATRIX_LOAD if shared.contains(&op[3]) => op.push(NON_PRIVATE),
            STORE | MATRIX_STORE if shared.contains(&op[1]) => op.push(NON_PRIVATE),
            CONTROL_BARRIER => op[3] = sharing,
            _ => {}
        }
    }
}
