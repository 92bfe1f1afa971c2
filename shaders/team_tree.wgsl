// How a team's shares become one, on any device.

struct Thread {
    @builtin(local_invocation_index) lane: u32,
}

fn meet(share: f32, thread: Thread, team: u32) -> f32 {
    return meet_in_tree(share, thread.lane, team);
}
