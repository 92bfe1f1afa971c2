//! Records and submits a device's commands in order, with the data that they carry to it and back.

use std::sync::Arc;

use super::Gpu;
use super::memory::Buffer;
use super::transfer::Transfer;
use crate::error::Result;

/// The number of arithmetic operations after which commands are submitted: about 100 ms on a modest integrated GPU.
const SUBMIT_WORK: usize = 10_000_000_000;

/// A buffer, and an offset in words.
pub(super) type Address<'a> = (&'a Buffer, usize);

/// An ordered stream of commands for one device. The device works on one submit while the host records the next.
pub(super) struct Stream {
    pub gpu: Arc<Gpu>,
    encoder: Option<wgpu::CommandEncoder>,
    /// The transfers to the device. The first is being filled, while a second may be in use by the previous submit.
    outgoing: Vec<Transfer>,
    incoming: Transfer,
    /// The number of arithmetic operations recorded since the last submit.
    work: usize,
    /// The last submit, until it has been waited for.
    previous: Option<wgpu::SubmissionIndex>,
    /// The device's count of dispatches when the outstanding read-back was requested.
    requested_at: u64,
}

impl Stream {
    /// Makes a stream. `to` holds the sizes in words of one or two transfers to the device, and `from` the size of the
    /// transfer back.
    pub fn new(gpu: Arc<Gpu>, to: &[usize], from: usize) -> Result<Self> {
        let outgoing = to.iter().map(|&words| Transfer::outgoing(&gpu, words)).collect::<Result<_>>()?;
        let incoming = Transfer::incoming(&gpu, from)?;
        Ok(Self { outgoing, incoming, gpu, encoder: None, work: 0, previous: None, requested_at: 0 })
    }

    pub fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.encoder.get_or_insert_with(|| self.gpu.encoder())
    }

    /// How much more arithmetic may be recorded before a submit.
    pub fn room(&self) -> usize {
        SUBMIT_WORK.saturating_sub(self.work)
    }

    /// Whether any arithmetic has been recorded since the last submit.
    pub fn has_work(&self) -> bool {
        self.work > 0
    }

    /// Counts arithmetic that has been recorded, and submits once it reaches [`SUBMIT_WORK`].
    pub fn charge(&mut self, work: usize) -> Result<()> {
        self.work += work;
        if self.room() == 0 { self.submit() } else { Ok(()) }
    }

    /// Submits what has been recorded, after waiting for the previous submit so that work cannot pile up.
    pub fn submit(&mut self) -> Result<()> {
        let Some(encoder) = self.encoder.take() else { return Ok(()) };
        let commands = encoder.finish();
        self.wait()?;
        self.previous = Some(self.outgoing[0].dispatch(&self.gpu, commands)?);
        self.outgoing.reverse();
        self.work = 0;
        if self.outgoing.len() == 1 { self.wait() } else { Ok(()) }
    }

    pub fn wait(&mut self) -> Result<()> {
        self.previous.take().map_or(Ok(()), |index| self.gpu.wait(index))
    }

    /// Records a copy to the device. Returns the number of submits that it took to make room.
    pub fn send(&mut self, (target, mut offset): Address, mut words: &[u32]) -> Result<u64> {
        let mut submits = 0;
        loop {
            let encoder = self.encoder.get_or_insert_with(|| self.gpu.encoder());
            let sent = self.outgoing[0].send(&self.gpu, encoder, (target, offset), words)?;
            (offset, words) = (offset + sent, &words[sent..]);
            if words.is_empty() {
                return Ok(submits);
            }
            self.submit()?;
            submits += 1;
        }
    }

    /// Records copies of a batch's columns to the device.
    pub fn upload<'a>(&mut self, mut columns: impl Iterator<Item = (Address<'a>, &'a [u32])>) -> Result<()> {
        let pieces =
            columns.try_fold(1, |pieces, (target, words)| self.send(target, words).map(|more| pieces + more))?;
        self.gpu.count(|counts| counts.uploads += pieces);
        Ok(())
    }

    /// Whether one read-back can hold this many words. False for none.
    pub fn can_hold(&self, words: usize) -> bool {
        (1..=self.incoming.capacity()).contains(&words)
    }

    /// Submits, with copies of some runs of words back to the host. If they do not fit in one transfer, this waits for
    /// all but the last piece and passes those to `take`. [`Stream::receive`] must be called before the next request.
    pub fn request<'a>(
        &mut self,
        runs: impl Iterator<Item = (Address<'a>, usize)>,
        take: &mut dyn FnMut(&[u32]),
    ) -> Result<()> {
        for ((source, mut offset), mut len) in runs {
            while len > 0 {
                let encoder = self.encoder.get_or_insert_with(|| self.gpu.encoder());
                let part = self.incoming.request(encoder, (source, offset), len);
                (offset, len) = (offset + part, len - part);
                if len > 0 {
                    self.submit_read_back()?;
                    self.receive(take)?;
                }
            }
        }
        self.submit_read_back()
    }

    fn submit_read_back(&mut self) -> Result<()> {
        self.submit()?;
        if !self.incoming.is_empty() {
            self.incoming.request_map(wgpu::MapMode::Read);
            self.gpu.count(|counts| counts.read_backs += 1);
            self.requested_at = self.gpu.counts().dispatches;
        }
        Ok(())
    }

    /// Waits for the words that [`Stream::request`] left outstanding, and passes them to `take`.
    pub fn receive(&mut self, take: &mut dyn FnMut(&[u32])) -> Result<()> {
        if self.incoming.is_empty() {
            return Ok(());
        }
        self.gpu.count(|counts| counts.stalls += u64::from(counts.dispatches == self.requested_at));
        self.wait()?;
        self.incoming.receive(&self.gpu, take)
    }
}
