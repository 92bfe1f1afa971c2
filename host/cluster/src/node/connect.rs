//! A node's connection to the leader. Its tasks keep the heartbeat and take in weights while the node computes.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quinn::{Connection, ConnectionError, Endpoint};
use rkyv::util::AlignedVec;
use sandlot_contract::{Error, ErrorKind, Result, printable};
use sandlot_train::Weights;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{Departure, Node, has_hash, path_of};
use crate::link::{Inlet, Link, Message, Outlet, REFUSED};
use crate::secret::{NAME, Secret};
use crate::wire::{ArchivedBulk, Briefing, Bulk, Control, MAX_BULK, Role, VERSION, unexpected};

const ATTEMPT: Duration = Duration::from_secs(3);
const BEAT: Duration = Duration::from_secs(1);

type Outcome<T> = std::result::Result<T, Departure>;
/// Weights, with the leader's incarnation and their serial.
type Newest = Mutex<Option<(Weights, (u64, u64))>>;

/// What the connection's tasks pass to the node's own thread.
pub(super) enum Event {
    Control(Control),
    Bulk(Message),
    /// An actor's newest weights have changed.
    Weights,
}

/// One connection to the leader, from its welcome to its end.
pub(super) struct Session {
    pub briefing: Briefing,
    pub rank: u32,
    /// The hashes of the plugins that are on their way.
    pub wanted: Vec<String>,
    pub control: mpsc::Sender<Control>,
    pub newest: Arc<Newest>,
    /// Set once the session has ended, so that a running evaluation stops.
    pub halt: Arc<AtomicBool>,
    bulk: mpsc::Sender<Arc<AlignedVec>>,
    events: Mutex<mpsc::Receiver<Event>>,
    /// Why the session has ended. It is set before `events` closes.
    over: Arc<Mutex<Option<Departure>>>,
    endpoint: Endpoint,
    connection: Connection,
}

/// Connects to the first of a name's addresses that answers. On success the leader has shown that it has the secret,
/// but may yet refuse this node.
async fn dial(address: &str, secret: &Secret) -> Outcome<(Endpoint, Connection, Link)> {
    let lost = |problem: &dyn std::fmt::Display| Departure::Lost(Error::new(problem.to_string()));
    let mut targets = Vec::from_iter(tokio::net::lookup_host(address).await.map_err(|error| lost(&error))?);
    targets.sort_by_key(SocketAddr::is_ipv6);
    let mut last = lost(&"the name has no address");
    for target in targets {
        let attempt = async {
            let own: std::net::IpAddr = match target {
                _ if target.ip().is_loopback() => target.ip(),
                SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
            };
            let endpoint = crate::link::endpoint(SocketAddr::new(own, 0), None).map_err(|error| lost(&error))?;
            let connecting = endpoint
                .connect_with(secret.client().map_err(Departure::Failed)?, target, NAME)
                .map_err(|error| lost(&error))?;
            match connecting.await {
                Ok(connection) => Link::open(&connection, VERSION)
                    .await
                    .map(|link| (endpoint, connection, link))
                    .map_err(Departure::Lost),
                Err(ConnectionError::TransportError(_)) => {
                    // Wait until the refusal has been sent, so that the leader can log it too.
                    _ = timeout(BEAT, endpoint.wait_idle()).await;
                    let message = format!("the leader at {address} does not have this secret");
                    Err(Departure::Refused(
                        Error::new(message).help("give every node the same file from `sandlot secret`"),
                    ))
                }
                Err(error) => Err(lost(&error)),
            }
        };
        match timeout(ATTEMPT, attempt).await.unwrap_or_else(|_| Err(lost(&"there is no answer"))) {
            Err(departure @ Departure::Lost(_)) => last = departure,
            outcome => return outcome,
        }
    }
    Err(last)
}

/// Sends a first message, and waits for its answer.
async fn greet(connection: &Connection, link: &mut Link, message: &Control) -> Outcome<Control> {
    let answer =
        timeout(3 * ATTEMPT, async { link.control.0.tell(message).await.and(link.control.1.hear().await) }).await;
    answer.unwrap_or_else(|_| Err(Error::new("there is no answer"))).map_err(|error| match connection.close_reason() {
        Some(ConnectionError::ApplicationClosed(close)) if close.error_code == REFUSED.into() => Departure::Refused(
            Error::new(printable(&String::from_utf8_lossy(&close.reason))).during("the leader has refused this node"),
        ),
        _ => Departure::Lost(error),
    })
}

/// Asks the leader at `address` for the status of its run and its nodes.
pub fn status(address: &str, secret: &Secret) -> Outcome<serde_json::Value> {
    let outcome = crate::link::runtime(1).map_err(Departure::Failed)?.block_on(async {
        let (endpoint, connection, mut link) = dial(address, secret).await?;
        let answer = greet(&connection, &mut link, &Control::AskStatus).await?;
        connection.close(0u8.into(), b"");
        _ = timeout(BEAT / 10, endpoint.wait_idle()).await;
        let Control::Status(json) = answer else { return Err(Departure::Lost(unexpected())) };
        serde_json::from_str(&json).map_err(|_| Departure::Lost(unexpected()))
    });
    match outcome {
        Err(Departure::Lost(error)) => Err(Departure::Lost(error.kind(ErrorKind::Network))),
        outcome => outcome,
    }
}

impl Session {
    /// Joins the leader, and starts the task that sends and receives for the session.
    pub async fn open(node: &Node) -> Outcome<Self> {
        if node.stop.load(Ordering::Relaxed) {
            return Err(Departure::Stopped);
        }
        let (endpoint, connection, mut link) = dial(&node.address, &node.secret).await?;
        let hello = Control::Hello(node.role, node.host.clone(), std::process::id());
        let (briefing, number, rank) = match greet(&connection, &mut link, &hello).await? {
            Control::Welcome(briefing, number, rank) => (briefing, number, rank),
            Control::End(error) => return Err(ended(error)),
            _ => return Err(Departure::Lost(unexpected())),
        };
        let lacks = |hash: &&String| {
            !sandlot_train::read_file(&path_of(&node.cache, hash)).is_ok_and(|wasm| has_hash(&wasm, hash))
        };
        let wanted = Vec::from_iter(briefing.plugins.iter().filter(lacks).cloned());
        let folder = node.spool.as_ref().map(|parent| crate::spool::folder(parent, briefing.incarnation, number));
        match &folder {
            Some(folder) if folder.is_dir() => link.spool(folder, false),
            Some(_) => tracing::warn!("the leader does not spool in that folder, so all goes over the network"),
            None => {}
        }
        link.control
            .0
            .tell(&Control::Want(wanted.clone(), link.bulk.0.spool.is_some()))
            .await
            .map_err(Departure::Lost)?;
        link.bulk.0.compress = briefing.compress && node.role == Role::Actor;

        let ((control, outgoing), (bulk, queued), (heard, events)) =
            (mpsc::channel(64), mpsc::channel(4), mpsc::channel(256));
        let (newest, over) = (Arc::<Newest>::default(), Arc::<Mutex<_>>::default());
        let silence = Duration::try_from_secs_f64(briefing.silence_seconds).unwrap_or(BEAT);
        let (slot, ending, stop) =
            (Some(newest.clone()).filter(|_| node.role == Role::Actor), over.clone(), node.stop.clone());
        let (linger, halt) = (node.linger, Arc::<AtomicBool>::default());
        let halted = halt.clone();
        tokio::spawn(async move {
            let Link { control: (speak, listen), bulk: (send, receive) } = link;
            let departure = tokio::select! {
                biased;
                ended = listen_to(listen, &heard, silence) => ended,
                ended = speak_to(speak, outgoing, &stop, linger) => ended,
                Err(error) = send_all(send, queued) => Departure::Lost(error),
                Err(error) = receive_all(receive, &heard, slot) => Departure::Lost(error),
            };
            *ending.lock() = Some(departure);
            halted.store(true, Ordering::Relaxed);
        });
        Ok(Self {
            briefing,
            rank,
            wanted,
            control,
            newest,
            halt,
            bulk,
            events: Mutex::new(events),
            over,
            endpoint,
            connection,
        })
    }

    /// Fails with the reason that the session has ended, if it has.
    pub fn check(&self) -> Outcome<()> {
        self.over.lock().clone().map_or(Ok(()), Err)
    }

    fn ended(&self) -> Departure {
        self.check().err().unwrap_or_else(|| Departure::Lost(Error::new("the connection has ended")))
    }

    /// Waits for the next event from the leader.
    pub fn next(&self) -> Outcome<Event> {
        self.check()?;
        self.events.lock().blocking_recv().ok_or_else(|| self.ended())
    }

    pub fn poll(&self) -> Outcome<Option<Event>> {
        self.check().map(|()| self.events.lock().try_recv().ok())
    }

    pub fn tell(&self, message: Control) -> Outcome<()> {
        self.control.blocking_send(message).or_else(|_| self.wait_for_end())
    }

    pub fn send(&self, message: &Bulk, size: usize) -> Outcome<()> {
        self.bulk
            .blocking_send(message.encode(size).map_err(Departure::Failed)?.into())
            .or_else(|_| self.wait_for_end())
    }

    /// Waits for the reason that the session has ended, which is known only a moment after its queues close.
    fn wait_for_end(&self) -> Outcome<()> {
        loop {
            self.next()?;
        }
    }

    /// Closes the connection. If the node itself has failed, it tells the leader why first.
    pub async fn close(&self, departure: &Departure) {
        if let (Departure::Failed(error) | Departure::Refused(error), Ok(())) = (departure, self.check()) {
            _ = self.control.send(Control::Failed(error.message.clone())).await;
            _ = timeout(ATTEMPT, self.control.closed()).await;
        }
        self.connection.close(0u8.into(), b"it has left");
        _ = timeout(BEAT / 10, self.endpoint.wait_idle()).await;
    }
}

fn ended(error: Option<String>) -> Departure {
    error.map_or(Departure::Done, |error| Departure::Failed(Error::new(printable(&error)).during("the run has failed")))
}

async fn listen_to(mut inlet: Inlet, heard: &mpsc::Sender<Event>, silence: Duration) -> Departure {
    loop {
        match timeout(silence, inlet.hear()).await {
            Ok(Ok(Control::Heartbeat)) => {}
            Ok(Ok(Control::End(error))) => return ended(error),
            Ok(Ok(message)) => _ = heard.send(Event::Control(message)).await,
            Ok(Err(error)) => return Departure::Lost(Error::new(printable(&error.message))),
            Err(_) => {
                return Departure::Lost(Error::new(format!("it has been silent for {} s", silence.as_secs_f64())));
            }
        }
    }
}

async fn speak_to(
    mut outlet: Outlet,
    mut outgoing: mpsc::Receiver<Control>,
    stop: &AtomicBool,
    linger: Duration,
) -> Departure {
    let mut stopped = None;
    while !stop.load(Ordering::Relaxed) || stopped.get_or_insert_with(Instant::now).elapsed() < linger {
        let beat = || {
            Some(sandlot_envs::servers::status())
                .filter(|all| !all.is_empty())
                .map_or(Control::Heartbeat, |all| Control::Servers(serde_json::json!(all).to_string()))
        };
        let Some(message) = timeout(BEAT / 2, outgoing.recv()).await.unwrap_or_else(|_| Some(beat())) else { break };
        if let Err(error) = outlet.tell(&message).await {
            return Departure::Lost(error);
        }
    }
    Departure::Stopped
}

async fn send_all(mut outlet: Outlet, mut queued: mpsc::Receiver<Arc<AlignedVec>>) -> Result<()> {
    while let Some(message) = queued.recv().await {
        outlet.send(&message).await?;
    }
    Ok(())
}

/// Receives bulk messages, and passes them on as events. An actor's weights go into `newest` instead, replacing any
/// that it has not taken.
async fn receive_all(mut inlet: Inlet, heard: &mpsc::Sender<Event>, newest: Option<Arc<Newest>>) -> Result<()> {
    let mut known = None;
    loop {
        let message = inlet.receive(|| MAX_BULK).await?;
        if let (Some(newest), ArchivedBulk::Weights(sent)) = (&newest, Bulk::access(message.bytes())?) {
            let (weights, order) =
                (sent.to_weights(known.as_ref())?, (sent.order.0.to_native(), sent.order.1.to_native()));
            known = Some(weights.clone());
            if newest.lock().replace((weights, order)).is_none() {
                _ = heard.try_send(Event::Weights);
            }
        } else {
            _ = heard.send(Event::Bulk(message)).await;
        }
    }
}
