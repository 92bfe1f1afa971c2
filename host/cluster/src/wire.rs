//! The messages that the leader and its nodes exchange. rkyv has no schema evolution, so any change here needs a new
//! [`VERSION`].
//!
//! A *trainee* is one of the policies that the run trains. Only a game can have more than one.

use std::ops::Range;
use std::sync::Arc;

use rkyv::rancor::Error as Rancor;
use rkyv::util::AlignedVec;
use rkyv::with::AsVec;
use rkyv::{Archive, Deserialize, Serialize};
use sandlot_contract::{Error, Moment, Result};
use sandlot_train::{Snapshot, Weights};

/// The version of the cluster protocol, which is sent before the first message and outside any archive. It also covers
/// the config that a node is sent, so a new key in the config needs a new version.
pub const VERSION: u32 = 3;

/// What a node does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Archive, Serialize, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Steps environments.
    Actor,
    /// Takes a share of each minibatch.
    Learner,
    /// Plays the evaluations.
    Evaluator,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What the leader tells a joining node about the job.
#[derive(Debug, Clone, Default, PartialEq, Archive, Serialize, Deserialize)]
pub struct Briefing {
    /// A number that differs each time that a leader starts, so that an earlier leader's weights can be told apart.
    pub incarnation: u64,
    /// The text of the run's `config.toml`.
    pub config: String,
    /// The SHA-256 of each plugin that the run uses.
    pub plugins: Vec<String>,
    /// A digest of the environment's spec. A node checks it, since an outside program may give another spec there.
    pub spec: u64,
    /// For each trained policy, the names of the columns that a fragment must have.
    pub columns: Vec<Vec<String>>,
    /// How long the leader may be silent before the node takes it for lost.
    pub silence_seconds: f64,
    /// Whether fragments are compressed.
    pub compress: bool,
}

/// The right to step some of the job's environments.
#[derive(Debug, Clone, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Lease {
    /// Identifies the lease. A leader never gives the same id twice.
    pub id: u64,
    /// The numbers of the leased environments within the job.
    pub environments: Range<u32>,
    /// The number of the episode that each environment begins with, from which its seeds follow.
    pub episode: u64,
}

/// The leader's request for one fragment of each of a lease's environments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Order {
    /// Identifies the order. A leader never gives the same ticket twice.
    pub ticket: u64,
    /// The id of the lease whose environments are to be stepped.
    pub lease: u64,
    /// The run's count of steps when the fragments begin, and how much that count rises with each step of a fragment.
    pub steps: (u64, u32),
    /// The serial of the oldest weights that may choose the actions.
    pub serial: u64,
}

/// Small messages, which have a stream to themselves.
#[derive(Debug, Clone, PartialEq, Archive, Serialize, Deserialize)]
pub enum Control {
    /// A node's first message, with its role, its host's name and its process's id.
    Hello(Role, String, u32),
    /// The first message of `sandlot status`, in place of [`Control::Hello`].
    AskStatus,
    /// The leader's answer to [`Control::AskStatus`], as JSON.
    Status(String),
    /// The leader's answer to [`Control::Hello`], with the job, the node's id and, for a learner, its rank.
    Welcome(Briefing, u64, u32),
    /// A node's second message, with the hashes of the plugins that it lacks, and whether it can reach the leader's
    /// spool.
    Want(Vec<String>, bool),

    /// The node is ready to work, on the device of this name.
    Ready(String),
    /// Gives an actor some environments to step.
    Lease(Lease),
    /// Ends the lease with this id, and cancels its orders.
    Revoke(u64),
    /// Asks an actor for fragments.
    Order(Order),
    /// An evaluator's result, or `None` if the evaluation gave no score. The numbers are the count of episodes, the
    /// mean return, its standard deviation, the mean length, the count of unfinished episodes, and then the metrics.
    Evaluated(Option<Vec<f64>>),
    /// Shows that the sender is alive. It is sent at least once a second.
    Heartbeat,
    /// The status of a node's servers, as JSON. A node that has servers sends it in place of [`Control::Heartbeat`].
    Servers(String),
    /// A node's warning, for the leader's log.
    Warning(String),
    /// A node has failed with this error. If it had already said that it was ready, the run fails too.
    Failed(String),
    /// The run is over, with this error if it failed.
    End(Option<String>),
}

/// A slice of 32-bit values, which is sent as it is and which the receiver reads without a copy.
#[derive(Archive, Serialize)]
pub struct Words<'a>(#[rkyv(with = AsVec)] pub &'a [u32]);

/// The weights of each trained policy, as a list of slices, each with its offset in the policy's state. A slice
/// is left out if it is the same as in the weights that were last sent on this connection.
type Snapshots<'a> = Vec<Vec<(u64, Option<Words<'a>>)>>;

/// [`Weights`] in the form in which they are sent.
#[derive(Archive, Serialize)]
pub struct WireWeights<'a> {
    /// The leader's incarnation, and the serial of these weights among those that it has published.
    pub order: (u64, u64),
    step: u64,
    /// The values that stages have given to live options, by the options' keys.
    set: Vec<(String, f64)>,
    version: u64,
    current: Snapshots<'a>,
    past: Option<Snapshots<'a>>,
}

/// An actor's answer to an [`Order`].
#[derive(Archive, Serialize)]
pub struct WireFragments<'a> {
    /// The ticket of the order that this answers.
    pub ticket: u64,
    /// The serial and the version of the weights that chose the actions.
    pub weights: (u64, u64),
    /// How often environments have been restarted since the actor's previous answer.
    pub restarts: u32,
    /// The fragments, in pieces that cover the lease's environments in order. Each piece has its number of
    /// environments, and the columns for each trained policy.
    pub pieces: Vec<(u32, Vec<Vec<Words<'a>>>)>,
    /// The episodes that ended within these fragments.
    pub episodes: Vec<WireEpisode>,
}

/// An episode that has ended: the step and the environment's row at which it did, its return, its length and its
/// metrics.
pub type WireEpisode = ((u64, u32), f64, u64, Vec<f32>);

/// Large messages. In those that direct a learner, the first number says which trained policy is meant.
#[derive(Archive, Serialize)]
pub enum Bulk<'a> {
    /// The bytes of a plugin that the node has asked for.
    Plugin(#[rkyv(with = AsVec)] &'a [u8]),
    /// Weights for an actor to act with, or for an evaluator to evaluate.
    Weights(WireWeights<'a>),
    /// An actor's answer to an order.
    Fragments(WireFragments<'a>),
    /// Tells a learner to run the program of this number, with this random key, and whether to shuffle the batch.
    Run(u32, u32, [u32; 2], bool),
    /// Tells a learner to overwrite its state with these values, from this offset on.
    Write(u32, u64, Words<'a>),
    /// Gives a learner the input columns of the next batch.
    Upload(u32, Vec<Words<'a>>),
    /// For an all-reduce: a learner's share of some sums over the batch, or the leader's total of all the shares.
    Totals(Words<'a>),
}

impl Control {
    /// Serialises the message as an rkyv archive.
    pub fn encode(&self) -> AlignedVec {
        rkyv::to_bytes::<Rancor>(self).expect("it is plain data")
    }

    /// Validates an rkyv archive, and reads the message from it.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        rkyv::from_bytes::<Self, Rancor>(bytes).map_err(|_| corrupt())
    }
}

/// The most bytes in a bulk message. It is below 2 GiB, since rkyv's offsets are signed 32-bit numbers.
pub const MAX_BULK: usize = 2000 << 20;

impl Bulk<'_> {
    /// Serialises the message as an rkyv archive. `size` is an estimate of its bytes.
    pub fn encode(&self, size: usize) -> Result<AlignedVec> {
        let large = || Error::new(format!("a message of {size} bytes is past the limit of {MAX_BULK}"));
        let room = (size < MAX_BULK).then(|| AlignedVec::with_capacity(size + 1024)).ok_or_else(large)?;
        rkyv::api::high::to_bytes_in::<_, Rancor>(self, room).map_err(|_| large())
    }

    /// Validates an rkyv archive, and gives a view of its message without copying anything.
    pub fn access(bytes: &[u8]) -> Result<&ArchivedBulk<'static>> {
        rkyv::access::<_, Rancor>(bytes).map_err(|_| corrupt())
    }

    /// Serialises weights as a bulk message, without the parts that they share with the weights `known` to the
    /// receiver. `order` is the leader's incarnation and the serial of the weights.
    pub fn weights(weights: &Weights, known: Option<&Weights>, order: (u64, u64)) -> Result<AlignedVec> {
        let (current, past) = unknown_parts(weights, known);
        let sent = current.iter().chain(past.iter().flatten()).flatten().filter_map(|(_, words)| words.as_ref());
        let size = sent.map(|words| 4 * words.0.len()).sum();
        let set = weights.moment.set.iter().map(|(key, &value)| (key.clone(), value)).collect();
        Bulk::Weights(WireWeights { order, step: weights.moment.step, set, version: weights.version, current, past })
            .encode(size)
    }
}

/// The current weights, and the past ones if they differ, without the parts that they share with `known`.
fn unknown_parts<'a>(weights: &'a Weights, known: Option<&Weights>) -> (Snapshots<'a>, Option<Snapshots<'a>>) {
    let parts = |all: &'a [Snapshot], known: Option<&Arc<[Snapshot]>>| -> Snapshots<'a> {
        let none = Snapshot::default();
        let of_trainee = |(trainee, own): (usize, &'a Snapshot)| {
            let shared = own.shared_with(known.and_then(|known| known.get(trainee)).unwrap_or(&none));
            let words = |values: &'a [f32]| Words(bytemuck::cast_slice(values));
            own.parts()
                .zip(shared)
                .map(|((at, values), shared)| (at as u64, (!shared).then(|| words(values))))
                .collect()
        };
        all.iter().enumerate().map(of_trainee).collect()
    };
    let has_past = !Arc::ptr_eq(&weights.past, &weights.current);
    let past = has_past.then(|| parts(&weights.past, known.map(|known| &known.past)));
    (parts(&weights.current, known.map(|known| &known.current)), past)
}

/// For each part of the weights, whether [`Bulk::weights`] leaves it out. Receivers with equal lists get equal messages.
pub(crate) fn omissions(weights: &Weights, known: Option<&Weights>) -> Vec<bool> {
    let (current, past) = unknown_parts(weights, known);
    current.iter().chain(past.iter().flatten()).flatten().map(|(_, words)| words.is_none()).collect()
}

impl ArchivedWords<'_> {
    /// The range that these words take up in the message that holds them, counted in 32-bit words.
    pub fn within(&self, message: &[u8]) -> Range<usize> {
        let start = (self.0.as_ptr().addr() - message.as_ptr().addr()) / 4;
        start..start + self.0.len()
    }
}

impl ArchivedWireWeights<'_> {
    /// Copies the weights out of the message. They share the parts that it leaves out with `known`, which must be the
    /// weights that last came on this connection.
    pub fn to_weights(&self, known: Option<&Weights>) -> Result<Weights> {
        let read = |all: &rkyv::Archived<Snapshots>, known: Option<&Arc<[Snapshot]>>| {
            let snapshots = all.iter().enumerate().map(|(trainee, own)| {
                let parts = own.iter().enumerate().map(|(index, part)| {
                    let offset = part.0.to_native() as usize;
                    let values = match part.1.as_ref() {
                        Some(words) => words.0.iter().map(|word| f32::from_bits(word.to_native())).collect(),
                        None => known?.get(trainee)?.part(index, offset)?.clone(),
                    };
                    Some((offset, values))
                });
                parts.collect::<Option<_>>().map(Snapshot::of_parts)
            });
            snapshots.collect::<Option<Arc<[_]>>>().ok_or_else(unexpected)
        };
        let current = read(&self.current, known.map(|known| &known.current))?;
        let past = self.past.as_ref().map_or(Ok(current.clone()), |past| read(past, known.map(|known| &known.past)))?;
        let set = self.set.iter().map(|entry| (entry.0.to_string(), entry.1.to_native()));
        let moment = Moment { step: self.step.to_native(), set: Arc::new(set.collect()) };
        Ok(Weights { moment, version: self.version.to_native(), current, past })
    }
}

/// The digest of a job's environment that [`Briefing::spec`] holds.
pub(crate) fn spec_digest(job: &sandlot_train::Job) -> u64 {
    sandlot_tensor::random::Key::new(0).named(&job.env.spec.json.to_string()).bits()
}

pub(crate) fn corrupt() -> Error {
    Error::new("it sent a corrupt message")
}

pub(crate) fn unexpected() -> Error {
    Error::new("it sent a message that the protocol does not allow here")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_parts_that_have_changed_are_sent() -> Result<()> {
        let frozen: Arc<[f32]> = vec![7.0; 10_000].into();
        let version = |head: f32| Arc::from([Snapshot::of_parts(vec![(0, frozen.clone()), (10_000, [head].into())])]);
        let moment = Moment { step: 0, set: Arc::default() };
        let weights = |head, past| Weights { moment: moment.clone(), version: 0, current: version(head), past };
        let receive = |message: &[u8], known: Option<&Weights>| match Bulk::access(message)? {
            ArchivedBulk::Weights(sent) => sent.to_weights(known),
            _ => Err(unexpected()),
        };
        let (first, second) = (weights(1.0, version(-1.0)), weights(2.0, version(-2.0)));
        let known = receive(&Bulk::weights(&first, None, (0, 1))?, None)?;
        let message = Bulk::weights(&second, Some(&first), (0, 2))?;
        assert!(message.len() < 1000);
        assert_eq!(omissions(&second, Some(&first)), [true, false, true, false]);

        let found = receive(&message, Some(&known))?;
        assert!(found.current[0].parts().eq(second.current[0].parts()));
        assert!(found.past[0].parts().eq(second.past[0].parts()));
        assert_eq!(Vec::from_iter(found.current[0].shared_with(&known.current[0])), [true, false]);
        assert!(receive(&message, None).is_err(), "a part that never came cannot be left out");
        Ok(())
    }
}
