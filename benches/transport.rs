//! Sends fragments of images over loopback as a cluster does, and the same bytes down a bare QUIC stream. Prints both rates.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use quinn::{Connection, Endpoint};
use sandlot_cluster::Secret;
use sandlot_cluster::link::{Link, runtime};
use sandlot_cluster::wire::{Bulk, VERSION, WireFragments, Words};

type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// 8 environments, 32 steps, and 4 frames of 84 x 84 bytes.
const WORDS: usize = 8 * 32 * 84 * 84;
const MESSAGES: usize = 100;
const ROUNDS: usize = 9;

/// The ends of a connection, with a cluster's TLS and windows.
async fn pair() -> Fallible<(Connection, Connection)> {
    let (secret, any) = (Secret::new()?, SocketAddr::from(([127, 0, 0, 1], 0)));
    let server = Endpoint::server(secret.server()?, any)?;
    let connecting = Endpoint::client(any)?.connect_with(secret.client()?, server.local_addr()?, "sandlot")?;
    let accepted = server.accept().await.ok_or("nobody came")?.await?;
    Ok((connecting.await?, accepted))
}

/// The receiver drops each chunk unread.
async fn bare(pixels: Arc<[u32]>) -> Fallible<()> {
    let (near, far) = pair().await?;
    let (mut stream, _back) = near.open_bi().await?;
    tokio::spawn(async move {
        for _ in 0..MESSAGES {
            stream.write_all(bytemuck::cast_slice(&pixels)).await?;
        }
        Fallible::Ok(())
    });
    let (_back, mut stream) = far.accept_bi().await?;
    while stream.read_chunk(usize::MAX, true).await?.is_some() {}
    Ok(())
}

/// Each is serialised, framed, received into aligned memory, and validated.
async fn fragments(pixels: Arc<[u32]>) -> Fallible<()> {
    let (near, far) = pair().await?;
    let (mut actor, mut leader) = (Link::open(&near, VERSION).await?, Link::accept(&far).await?);
    let (queue, mut queued) = tokio::sync::mpsc::channel(1);
    std::thread::spawn(move || {
        (0..MESSAGES as u64).try_for_each(|ticket| {
            let pieces = vec![(8, vec![vec![Words(&pixels)]])];
            let message =
                Bulk::Fragments(WireFragments { ticket, weights: (1, 1), restarts: 0, pieces, episodes: Vec::new() });
            Fallible::Ok(queue.blocking_send(Arc::new(message.encode(4 * WORDS)?))?)
        })
    });
    tokio::spawn(async move {
        while let Some(message) = queued.recv().await {
            actor.bulk.0.send(&message).await?;
        }
        Fallible::Ok(())
    });
    for _ in 0..MESSAGES {
        Bulk::access(leader.bulk.1.receive(|| 8 * WORDS).await?.bytes())?;
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Fallible<()> {
    let (runtime, pixels) = (runtime(2)?, Arc::<[u32]>::from_iter(0..WORDS as u32));
    let rate = |start: Instant| (4 * WORDS * MESSAGES) as f64 / 1e6 / start.elapsed().as_secs_f64();
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        runtime.block_on(runtime.spawn(bare(pixels.clone())))??;
        let (plain, start) = (rate(start), Instant::now());
        runtime.block_on(runtime.spawn(fragments(pixels.clone())))??;
        rounds.push([plain, rate(start)]);
    }
    println!("| Sent as | MB/s | Ratio |\n|---|---|---|");
    for (index, name) in ["A bare stream", "Fragments"].into_iter().enumerate() {
        let of = |value: &dyn Fn(&[f64; 2]) -> f64| median(rounds.iter().map(value).collect());
        println!("| {name} | {:.0} | {:.2} |", of(&|round| round[index]), of(&|round| round[index] / round[0]));
    }
    Ok(())
}
