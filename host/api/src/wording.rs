//! Numbers and suggestions, as messages show them.

/// A count to three or four digits, such as `12.3k`.
pub fn brief(count: f64) -> String {
    match count {
        ..9_999.5 => format!("{count:.0}"),
        ..999_950.0 => format!("{:.1}k", count / 1e3),
        ..9_999_995_000.0 => format!("{:.2}M", count / 1e6),
        _ => format!("{:.1}G", count / 1e9),
    }
}

/// A return or a score, or a dash for NaN, which stands for none yet.
pub fn score(value: f64) -> String {
    if value.is_nan() { "-".into() } else { format!("{value:.*}", if value.abs() < 10.0 { 3 } else { 1 }) }
}

/// "did you mean `NAME`? " for the one of `names` that is most like `wrong`, or nothing if none is like it.
pub fn did_you_mean<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let wrong = wrong.to_lowercase();
    let initials: String = wrong.split(['_', '-']).filter_map(|word| word.chars().next()).collect();
    let likeness = |name: &str| {
        let shares_word = wrong.split(['_', '-']).any(|word| word.len() > 2 && name.contains(word));
        if name == initials { 2.0 } else { strsim::jaro_winkler(&wrong, name) + if shares_word { 0.8 } else { 0.0 } }
    };
    let nearest =
        names.into_iter().filter(|name| likeness(name) >= 0.8).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    nearest.map(|name| format!("did you mean `{name}`? ")).unwrap_or_default()
}
