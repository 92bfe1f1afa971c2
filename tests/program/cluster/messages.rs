//! Strangers, other versions, and damaged messages.

use std::net::SocketAddr;
use std::time::Duration;

use quinn::{Connection, Endpoint};
use sandlot_cluster::link::{Link, runtime};
use sandlot_cluster::wire::{Bulk, Control, VERSION, WireFragments, Words};
use sandlot_cluster::{Role, Secret};
use sandlot_tensor::random::Key;

use super::{Cluster, Process};
use crate::rig::SMALL;

async fn connect(cluster: &Cluster, version: u32) -> (Connection, Link) {
    let config = Secret::parse(&cluster.desk.read("secret")).unwrap().client().unwrap();
    let endpoint = Endpoint::client(SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let connection = endpoint.connect_with(config, cluster.address.parse().unwrap(), "sandlot").unwrap().await.unwrap();
    let link = Link::open(&connection, version).await.unwrap();
    (connection, link)
}

async fn closing_words(connection: &Connection) -> String {
    tokio::time::timeout(Duration::from_secs(60), connection.closed()).await.unwrap().to_string()
}

fn frame(encoding: u32, sent: usize, length: usize, bytes: &[u8]) -> Vec<u8> {
    [[encoding, sent as u32, length as u32].map(u32::to_le_bytes).as_flattened(), bytes].concat()
}

#[test]
fn a_wrong_secret_or_version_is_refused_on_both_sides() {
    let mut cluster = Cluster::lead(&format!("--env cartpole {SMALL} --steps 64"));
    cluster.desk.run("secret other").ends(0, &[]);
    for command in ["join", "status"] {
        Process::start(&cluster.desk, &[], &format!("{command} {} --secret other", cluster.address))
            .ends(2, &["does not have this secret"]);
    }
    cluster.leader.says_times("does not have this cluster's secret", 2);
    let reason = format!("the node speaks version 99 of the protocol, and the leader {VERSION}");
    assert!(
        runtime(1).unwrap().block_on(async { closing_words(&connect(&cluster, 99).await.0).await }).contains(&reason)
    );
    cluster.leader.says(&reason);
    let actor = cluster.join("");
    cluster.finish([actor]);
}

/// A frame that no leader may take, and the reason that it must give, where only one is possible.
fn damaged(whole: &[u8], key: Key) -> (Vec<u8>, &'static str) {
    let draw = |purpose: u64, below: usize| (key.at(purpose).bits() % below as u64) as usize;
    let noise = Vec::from_iter((0..1 + draw(0, 300)).map(|index| draw(9 + index as u64, 256) as u8));
    let (huge, cut) = ((1 << 30) + draw(1, 3 << 30), draw(2, whole.len()));
    let mut flipped = whole.to_vec();
    flipped[cut] ^= 1 << draw(3, 8);
    match draw(4, 7) {
        0 => (frame(0, huge, huge, &noise), "past the limit"),
        1 => (frame(1, noise.len(), huge, &noise), "past the limit"),
        2 => (frame(1, noise.len(), 4096, &noise), "corrupt"),
        3 => (frame(2 + draw(5, 9) as u32, 0, 64, &[]), "corrupt"),
        4 => (frame(0, cut, cut, &whole[..cut]), "it sent"),
        5 => (frame(0, noise.len(), noise.len(), &noise), "it sent"),
        _ => ([frame(0, whole.len(), whole.len(), &flipped), frame(7, 0, 0, &[])].concat(), ""),
    }
}

#[test]
fn a_damaged_message_closes_its_connection_and_nothing_else() {
    let cluster = Cluster::lead(&format!("--env cartpole {SMALL} --steps 1G --set eval.every=0"));
    let actor = cluster.join("");
    let pieces = vec![(2, vec![vec![Words(&[7; 64]), Words(&[0; 16])]])];
    let fragments = WireFragments {
        ticket: u64::MAX / 3,
        weights: (1, 0),
        restarts: 0,
        pieces,
        episodes: vec![((1, 2), 3.0, 4, vec![5.0])],
    };
    let samples =
        [Control::Warning("a few words of warning".into()).encode(), Bulk::Fragments(fragments).encode(0).unwrap()];
    runtime(1).unwrap().block_on(async {
        for seed in 0..120 {
            let ((connection, mut link), stream) = (connect(&cluster, VERSION).await, seed as usize % 2);
            link.control.0.tell(&Control::Hello(Role::Actor, "odd".into(), 1)).await.unwrap();
            assert!(matches!(link.control.1.hear().await.unwrap(), Control::Welcome(..)));
            link.control.0.tell(&Control::Want(Vec::new(), false)).await.unwrap();
            let (mut outlet, (bytes, reason)) =
                ([link.control.0, link.bulk.0].map(Some), damaged(&samples[stream], Key::new(seed)));
            let truncated = seed % 10 == 9;
            let claim = frame(0, samples[stream].len(), samples[stream].len(), &samples[stream][..9]);
            _ = outlet[stream].as_mut().unwrap().write(if truncated { &claim } else { &bytes }).await;
            outlet[stream].take_if(|_| truncated);
            let words = closing_words(&connection).await;
            assert!(
                words.contains(if truncated { "truncated" } else { reason }) && !words.contains("silent"),
                "seed {seed}: {words}"
            );
        }
    });
    cluster.advances();
    assert!(!cluster.leader.log().contains(&format!("(pid {}) is lost", actor.pid())));
}
