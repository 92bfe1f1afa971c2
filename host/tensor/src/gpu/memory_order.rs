//! Compiles the matrix-unit kernel to SPIR-V whose barriers order its workgroup memory.
//!
//! Cooperative matrices need the Vulkan memory model. Under that model a barrier orders only the accesses that are marked
//! `NonPrivatePointer`, and hands values from thread to thread only if it is marked `MakeAvailable` and `MakeVisible`.
//! naga declares the model and sets none of those flags (<https://github.com/gfx-rs/wgpu/issues/8805>), so this file
//! adds them to naga's output. The numbers here are those of the SPIR-V specification.

use std::collections::{HashMap, HashSet};

use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};

const HEADER_WORDS: usize = 5;
/// The word of the header that is greater than every id in the module.
const ID_BOUND: usize = 3;

const TYPE_POINTER: u32 = 32;
const CONSTANT: u32 = 43;
const VARIABLE: u32 = 59;
const LOAD: u32 = 61;
const STORE: u32 = 62;
const ACCESS_CHAIN: u32 = 65;
const CONTROL_BARRIER: u32 = 224;
const MATRIX_LOAD: u32 = 4457;
const MATRIX_STORE: u32 = 4458;

const WORKGROUP_CLASS: u32 = 4;
const NON_PRIVATE_POINTER: u32 = 0x20;
const MAKE_AVAILABLE_AND_VISIBLE: u32 = 0x2000 | 0x4000;

/// Translates WGSL to SPIR-V that checks every index, and whose barriers order its workgroup memory.
pub(super) fn compile(source: &str) -> Result<Vec<u32>, String> {
    translate(source).map(|words| with_order(&words))
}

fn translate(source: &str) -> Result<Vec<u32>, String> {
    let module = naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    let checked = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module);
    let info = checked.map_err(|error| error.emit_to_string(source))?;
    let options = spv::Options {
        // From this version on, a driver may not leave a subgroup partly empty in a kernel with cooperative matrices.
        lang_version: (1, 6),
        flags: spv::WriterFlags::empty(),
        bounds_check_policies: BoundsCheckPolicies {
            index: BoundsCheckPolicy::Restrict,
            buffer: BoundsCheckPolicy::Restrict,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        use_storage_input_output_16: false,
        fake_missing_bindings: true,
        ..Default::default()
    };
    spv::write_vec(&module, &info, &options, None).map_err(|error| error.to_string())
}

/// The opcode and the operands of each instruction of a module.
fn instructions(module: &[u32]) -> impl Iterator<Item = (u32, &[u32])> {
    let mut rest = &module[HEADER_WORDS..];
    std::iter::from_fn(move || {
        let instruction = rest.split_off(..(*rest.first()? >> 16) as usize)?;
        Some((instruction[0] & 0xffff, &instruction[1..]))
    })
}

/// Marks each access to workgroup memory, and gives each barrier a new constant with the flags added to its semantics.
fn with_order(module: &[u32]) -> Vec<u32> {
    let barriers = instructions(module).filter(|&(opcode, _)| opcode == CONTROL_BARRIER);
    let semantics: HashSet<u32> = barriers.map(|(_, operands)| operands[2]).collect();
    let (mut shared_types, mut shared, mut stronger) = (HashSet::new(), HashSet::new(), HashMap::new());
    let (mut ordered, mut next_id) = (module[..HEADER_WORDS].to_vec(), module[ID_BOUND]);
    let mut emit = |opcode: u32, operands: &[u32]| {
        ordered.push(((operands.len() as u32 + 1) << 16) | opcode);
        ordered.extend(operands);
    };
    for (opcode, operands) in instructions(module) {
        let mut changed = operands.to_vec();
        match (opcode, operands) {
            (TYPE_POINTER, &[id, WORKGROUP_CLASS, _]) => _ = shared_types.insert(id),
            (VARIABLE | ACCESS_CHAIN, &[kind, id, ..]) if shared_types.contains(&kind) => _ = shared.insert(id),
            // These patterns match only an access that has no memory operand yet.
            (LOAD, &[_, _, pointer])
            | (STORE, &[pointer, _])
            | (MATRIX_LOAD, &[_, _, pointer, _, _])
            | (MATRIX_STORE, &[pointer, _, _, _])
                if shared.contains(&pointer) =>
            {
                changed.push(NON_PRIVATE_POINTER)
            }
            (CONSTANT, &[kind, id, value]) if semantics.contains(&id) => {
                emit(CONSTANT, &[kind, next_id, value | MAKE_AVAILABLE_AND_VISIBLE]);
                stronger.insert(id, next_id);
                next_id += 1;
            }
            (CONTROL_BARRIER, &[_, _, id]) => changed[2] = stronger[&id],
            _ => {}
        }
        emit(opcode, &changed);
    }
    ordered[ID_BOUND] = next_id;
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accesses_to_workgroup_memory_and_barriers_get_their_flags_and_no_others_do() {
        let source = "enable f16, wgpu_cooperative_matrix;
            @group(0) @binding(0) var<storage, read_write> page: array<f32>;
            var<workgroup> tile: array<f32, 64>;
            @compute @workgroup_size(64)
            fn main(@builtin(local_invocation_index) lane: u32) {
                tile[lane] = page[lane];
                workgroupBarrier();
                coopStoreT(coopLoad<coop_mat8x8<f32, C>>(&tile[0], 8u), &tile[0], 8u);
                workgroupBarrier();
                page[lane] = tile[lane];
            }";
        let (plain, ordered) = (translate(source).unwrap(), compile(source).unwrap());
        let marked = |wanted: u32, len: usize| {
            let own = instructions(&ordered).filter(|&(opcode, _)| opcode == wanted);
            own.filter(|(_, operands)| operands.get(len) == Some(&NON_PRIVATE_POINTER)).count()
        };
        assert_eq!([marked(LOAD, 3), marked(STORE, 2), marked(MATRIX_LOAD, 5), marked(MATRIX_STORE, 4)], [1; 4]);

        let semantics = |module: &[u32]| {
            let value =
                |id| instructions(module).find(|&(opcode, own)| opcode == CONSTANT && own[1] == id).unwrap().1[2];
            let barriers = instructions(module).filter(|&(opcode, _)| opcode == CONTROL_BARRIER);
            Vec::from_iter(barriers.map(|(_, operands)| value(operands[2])))
        };
        // Once naga sets the flags itself, the first comparison fails, and this file can go.
        assert_eq!(semantics(&plain), [0x108; 2]);
        assert_eq!(semantics(&ordered), [0x6108; 2]);
    }
}
