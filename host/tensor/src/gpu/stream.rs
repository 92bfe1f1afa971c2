//! Commands on their way to a device, in order, with the data that they carry there and back.

use std::sync::Arc;

use super::Gpu;
use super::memory::Buffer;
use super::transfer::Transfer;
use crate::error::Result;

/// The arithmetic in one submit: about 100 ms of a modest integrated GPU.
const SUBMIT_WORK: usize = 10_000_000_000;

/// A buffer, and an offset in words.
pub(super) type Address<'a> = (&'a Buffer, usize);

/// The device works on one submit while the host records the next.
pub(super) struct Stream {
    pub gpu: Arc<Gpu>,
    encoder: Option<wgpu::CommandEncoder>,
    /// The first is being filled. A second may be with the device meanwhile.
    outgoing: Vec<Transfer>,
    incoming: Transfer,
    work: usize,
    previous: Option<wgpu::SubmissionIndex>,
}

impl Stream {
    /// With one or two transfers of about so many words to the device, and one from it.
    pub fn new(gpu: Arc<Gpu>, to: &[usize], from: usize) -> Result<Self> {
        let outgoing = to.iter().map(|&words| Transfer::outgoing(&gpu, words)).collect::<Result<_>>()?;
        Ok(Self { outgoing, incoming: Transfer::incoming(&gpu, from)?, gpu, encoder: None, work: 0, previous: None })
    }

    pub fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.encoder.get_or_insert_with(|| self.gpu.encoder())
    }

    /// How much more arithmetic may be recorded before a submit.
    pub fn room(&self) -> usize {
        SUBMIT_WORK.saturating_sub(self.work)
    }

    /// Whether any has been recorded since the last submit.
    pub fn has_work(&self) -> bool {
        self.work > 0
    }

    /// Counts arithmetic that has been recorded, and submits if that is enough.
    pub fn charge(&mut self, work: usize) -> Result<()> {
        self.work += work;
        if self.room() == 0 { self.submit() } else { Ok(()) }
    }

    /// Submits what has been recorded. It first waits for the submit before, so that work cannot pile up.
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

    /// Whether so many words can be requested at once.
    pub fn can_hold(&self, words: usize) -> bool {
        (1..=self.incoming.capacity()).contains(&words)
    }

    /// Submits, with copies of some runs of words back to the host. If there are too many, `take` is given the first ones.
    /// [`Stream::receive`] must come before the next request.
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
                    self.recall()?;
                    self.receive(take)?;
                }
            }
        }
        self.recall()
    }

    fn recall(&mut self) -> Result<()> {
        self.submit()?;
        if !self.incoming.is_empty() {
            self.incoming.recall(wgpu::MapMode::Read);
            self.gpu.count(|counts| counts.read_backs += 1);
        }
        Ok(())
    }

    /// Waits for what was requested.
    pub fn receive(&mut self, take: &mut dyn FnMut(&[u32])) -> Result<()> {
        if self.incoming.is_empty() {
            return Ok(());
        }
        self.gpu.count(|counts| counts.stalls += u64::from(!self.has_work()));
        self.wait()?;
        self.incoming.receive(&self.gpu, take)
    }
}
