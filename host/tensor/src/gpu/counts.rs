//! Counts of the work given to a GPU. Unlike timings, these carry over from a software driver to hardware.

use std::ops::{Add, Sub};

use serde::Serialize;

/// Counts of the work given to a GPU since it was opened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct GpuCounts {
    /// Kernels launched.
    pub dispatches: u64,
    /// Command buffers submitted.
    pub submits: u64,
    /// Transfers of a batch, or of as much of one as fits a transfer buffer.
    pub uploads: u64,
    /// Transfers back to the host.
    pub read_backs: u64,
    /// Read-backs that the host waited for with no further work recorded for the device.
    pub stalls: u64,
    /// Buffers, bind groups and pipelines made.
    pub objects: u64,
}

impl GpuCounts {
    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            dispatches: join(self.dispatches, other.dispatches),
            submits: join(self.submits, other.submits),
            uploads: join(self.uploads, other.uploads),
            read_backs: join(self.read_backs, other.read_backs),
            stalls: join(self.stalls, other.stalls),
            objects: join(self.objects, other.objects),
        }
    }
}

impl Add for GpuCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::add)
    }
}

impl Sub for GpuCounts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        self.zip(earlier, u64::sub)
    }
}
