//! The hidden `predict`, which serves the Python package's `Agent.predict` on stdin and stdout.
//!
//! It first writes a line of JSON with the policy's spaces. A request is then the number of rows as a little-endian
//! `u32`, a byte that is 1 to draw the actions, and the columns of [`Predictor::inputs`]. A reply is [`ACTED`] and the
//! columns of [`Predictor::outputs`], or else [`REFUSED`] and an error as a line of JSON.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use sandlot_api::Registry;
use sandlot_api::agent::checkpoint_of;
use sandlot_api::predict::{self, Loaded, PredictOptions, Predictor};
use serde_json::json;

use super::drive::error_json;
use crate::args::Predict;
use crate::console::print;
use crate::exit::{Exit, Outcome};

const ACTED: u8 = 1;
const REFUSED: u8 = 0;

pub fn run(args: &Predict, registry: &Registry) -> Outcome {
    let options = PredictOptions { group: args.group.as_deref(), bare: args.bare, overrides: &args.overrides.set };
    let loaded = checkpoint_of(&args.run).and_then(|(folder, which)| predict::load(&folder, which, registry, options));
    let Loaded { mut predictor, spaces } = match loaded {
        Ok(loaded) => loaded,
        Err(error) => return print(error_json(&error)),
    };
    let (state_bytes, last_reward) = (predictor.state_bytes(), predictor.reads_last_reward());
    print(json!({ "spaces": spaces, "state_bytes": state_bytes, "last_reward": last_reward }))?;
    serve(&mut predictor).map_err(|_| Exit::Unread)
}

/// Answers requests until a pipe is closed.
fn serve(predictor: &mut Predictor) -> io::Result<()> {
    // The standard handle would cut a reply into several writes, at each byte that happens to be a newline.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let (mut stdin, mut header, mut reply) = (io::stdin().lock(), [0; 5], Vec::new());
    loop {
        stdin.read_exact(&mut header)?;
        let [rows @ .., exploring] = header;
        for column in predictor.inputs(u32::from_le_bytes(rows) as usize) {
            stdin.read_exact(column)?;
        }
        reply.clear();
        match predictor.act(exploring == 1) {
            Ok(()) => {
                reply.push(ACTED);
                predictor.outputs().for_each(|column| reply.extend_from_slice(column));
            }
            Err(error) => {
                reply.push(REFUSED);
                writeln!(reply, "{}", error_json(&error))?;
            }
        }
        stdout.write_all(&reply)?;
    }
}
