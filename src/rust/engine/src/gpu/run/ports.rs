//! A plan's imports and exports, and the way that each takes between the host and the arena.

use vulkan::Slice;

use super::binder::Binder;
use crate::gpu::device::Target;
use crate::plan::{Plan, StepInfo, StepKind};
use crate::program::{Buffer, Storage};

/// A smaller export is copied as quickly.
const LEAST_LENT_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Through the staging buffer.
    Staged,
    /// The host reaches it in the arena.
    Direct,
    /// To a `Loan`.
    Lent,
    /// Through the staging buffer in f16, and from there to a `Loan`.
    Widened,
    /// To a buffer of its own on the device.
    Kept,
}

impl Route {
    pub fn is_staged(self) -> bool {
        matches!(self, Self::Staged | Self::Widened)
    }

    pub fn takes_a_loan(self) -> bool {
        matches!(self, Self::Lent | Self::Widened)
    }
}

#[derive(Clone)]
pub struct Port {
    pub buffer: Buffer,
    pub row: usize,
    pub route: Route,
    pub in_arena: Slice,
    /// Where the host reads or writes it. A kept one has none, and a lent one that of the latest run.
    pub on_host: Option<Slice>,
    /// Whether its tensor is on the device, as of the latest run.
    pub is_resident: bool,
}

/// Of the imports, and then of the exports.
pub fn routes(plan: &Plan, kept: &[Buffer], target: &Target) -> Vec<(Buffer, Route)> {
    let shared = target.info.shared_memory;
    let import = |&buffer: &Buffer| (buffer, if shared.is_some() { Route::Direct } else { Route::Staged });
    let export = |&buffer: &Buffer| match shared {
        _ if kept.contains(&buffer) => (buffer, Route::Kept),
        Some(memory) if memory.is_cached => (buffer, Route::Direct),
        _ if buffer.widened().bytes() < LEAST_LENT_BYTES => (buffer, Route::Staged),
        _ if buffer.storage == Storage::F16 => (buffer, Route::Widened),
        _ => (buffer, Route::Lent),
    };
    plan.imports.iter().map(import).chain(plan.exports.iter().map(export)).collect()
}

impl Port {
    pub fn new(buffer: Buffer, route: Route, row: usize, binder: &mut Binder) -> Self {
        let in_arena = binder.in_arena(buffer);
        let on_host = match route {
            Route::Staged | Route::Widened => Some(binder.stage(buffer.bytes())),
            Route::Direct => Some(in_arena.clone()),
            Route::Lent | Route::Kept => None,
        };
        Self { buffer, row, route, in_arena, on_host, is_resident: route == Route::Kept }
    }

    pub fn describe(&self, kind: StepKind) -> StepInfo {
        if self.is_resident {
            return StepInfo::resident(self.buffer);
        }
        let dispatches = usize::from(self.route != Route::Direct);
        StepInfo { dispatches, ..StepInfo::transfer(kind, self.buffer) }
    }
}
