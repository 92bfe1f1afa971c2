// Reduces `[outer, len, inner]` to `[outer, inner, team]`. Each of a team's threads takes every `team`-th value, so a
// team of one finishes the reduction.

fn run(thread: u32) {
    let result = thread / $team;
    let member = thread % $team;
    let start = argument(1u) + result / $inner * $len * $inner + result % $inner;
    var share = bitcast<f32>($source[start + member * $inner]);
    for (var index = member + $team; index < rounds($len); index += $team) {
        share = $fold(share, bitcast<f32>($source[start + index * $inner]));
    }
    $target[argument(2u) + thread] = bitcast<u32>(share);
}
