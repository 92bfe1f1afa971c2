//! The imports that help a plugin's author: showing tensors, warning, and telling which line recorded what.

use std::sync::Arc;

use parking_lot::Mutex;
use sandlot_contract::{Kind, Remarks, ensure, printable};
use sandlot_tensor::{Lead, Printer, Tensor};

use super::{Answer, Recorder, refusal};
use crate::instance::Host;

const MAX_WARNINGS: usize = 64;
/// The most calls of `debug` that may wait for the end of a scan.
const MAX_WAITING: usize = 256;

/// The warnings that tensor environments have given. An environment is recorded once for each actor, after the run's
/// first lines, so its warnings are logged as they first come.
static LOGGED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// A call of `debug`.
pub(super) struct Request {
    pub x: Tensor,
    caption: String,
    printer: Printer,
}

/// The first `limit` characters of a plugin's text, on one line.
fn brief(text: &str, limit: usize) -> String {
    printable(&String::from_iter(text.chars().take(limit))).replace(char::is_control, " ")
}

impl Host {
    pub(super) fn describe_tensor(&mut self, x: Tensor) -> Answer<String> {
        let graph = match &self.steering {
            Some(steering) => &*steering.graph,
            None => &self.recorder()?.graph,
        };
        graph.shape(x).map(|_| graph.describe(x)).map_err(refusal)
    }

    pub(super) fn debug_tensor(&mut self, x: Tensor, name: &str, place: &str) -> Answer<()> {
        let sandbox = self.sandbox.clone();
        let recorder = self.recorder()?;
        let lead = recorder.graph.shape(x).map_err(refusal)?.lead;
        if recorder.graph.is_in_loop(x) {
            // It is no error, since a network that shows a tensor may be applied both inside and outside a loop.
            let cure = "carry it, and show the loop's result";
            self.add_warning(&format!("{place}: `debug` cannot show a tensor from inside a loop; {cure}"));
            return Ok(());
        }
        let caller = recorder.caller();
        let plugin = caller.choice.name().to_string();
        // The network that is applied may be a copy, whose prefix is not its policy's.
        let network = caller.applying.map(|index| format!(" in `{}`", recorder.networks[index].name()));
        let name = if name.is_empty() { recorder.graph.label_of(x).unwrap_or("a tensor") } else { name };
        let mut caption = format!("{} at {}{}", brief(name, 60), brief(place, 80), network.unwrap_or_default());
        while caption.len() > 200 {
            caption.pop();
        }
        let request = Request { x, caption, printer: Arc::new(move |line| sandbox.print(&plugin, line)) };
        match &mut recorder.shown_in_scan {
            Some(waiting) if lead != Lead::Steps => {
                ensure!(waiting.len() < MAX_WAITING, "`debug` is called more than {MAX_WAITING} times in one scan");
                waiting.push(request);
                Ok(())
            }
            _ => recorder.show(request),
        }
    }

    /// Attributes the operations that the import before this one recorded to a line of the caller's source.
    pub(super) fn locate_latest(&mut self, place: &str) -> bool {
        let Some(recorder) = self.recorder.as_deref_mut().filter(|_| self.sandbox.debug_numerics) else { return false };
        let place = format!("{} of {}", brief(place, 200), recorder.caller().choice.plugin.title());
        recorder.graph.locate(recorder.latest, place);
        true
    }

    pub(super) fn add_warning(&mut self, message: &str) {
        let Some(recorder) = self.recorder.as_deref_mut() else { return };
        let plugin = &recorder.caller().choice.plugin;
        let warning = format!("{}: {}", plugin.title(), brief(message, 1000));
        if matches!(plugin.description.kind, Kind::Environment) {
            let mut logged = LOGGED.lock();
            if logged.len() < MAX_WARNINGS && !logged.contains(&warning) {
                tracing::warn!("{warning}");
                logged.push(warning);
            }
        } else if recorder.remarks.warnings.len() < MAX_WARNINGS {
            recorder.remarks.extend(Remarks { warnings: vec![warning], ..Remarks::default() });
        }
    }
}

impl Recorder {
    /// Has a tensor's program show it. A tensor that depends on no column is shown by the program being recorded.
    pub(super) fn show(&mut self, Request { x, caption, printer }: Request) -> Answer<()> {
        self.graph.show(self.current, x, &caption, printer).map_err(refusal)
    }
}
