//! Passes UDP packets on to one address on loopback, and loses some.

use std::collections::HashMap;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sandlot_tensor::random::Key;

#[derive(Default)]
pub struct Wire {
    /// The percentage that is lost.
    pub loss: AtomicU64,
    pub seen: AtomicU64,
    pub lost: AtomicU64,
}

/// Its threads end once it is dropped.
pub struct Relay {
    pub address: String,
    pub wire: Arc<Wire>,
}

fn socket() -> Arc<UdpSocket> {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    socket.into()
}

fn pump(
    socket: Arc<UdpSocket>,
    wire: &Arc<Wire>,
    mut pass: impl FnMut(&Arc<Wire>, &[u8], SocketAddr) + Send + 'static,
) {
    let (wire, mut packet) = (Arc::downgrade(wire), [0; 2048]);
    std::thread::spawn(move || {
        while let (received, Some(wire)) = (socket.recv_from(&mut packet), wire.upgrade()) {
            let Ok((length, from)) = received else { continue };
            if Key::new(wire.seen.fetch_add(1, Relaxed)).bits() % 100 < wire.loss.load(Relaxed) {
                wire.lost.fetch_add(1, Relaxed);
            } else {
                pass(&wire, &packet[..length], from);
            }
        }
    });
}

impl Relay {
    pub fn to(target: &str, loss: u64) -> Self {
        let (front, target, mut backs) = (socket(), target.parse::<SocketAddr>().unwrap(), HashMap::new());
        let relay = Self {
            address: front.local_addr().unwrap().to_string(),
            wire: Arc::new(Wire { loss: loss.into(), ..Wire::default() }),
        };
        pump(front.clone(), &relay.wire, move |wire, packet, client| {
            let back = backs.entry(client).or_insert_with(|| {
                let (back, front) = (socket(), front.clone());
                pump(back.clone(), wire, move |_, packet, _| _ = front.send_to(packet, client));
                back
            });
            _ = back.send_to(packet, target);
        });
        relay
    }
}
