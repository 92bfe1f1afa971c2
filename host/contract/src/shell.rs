//! The words of commands that are written for a shell, in a script or as advice.

use std::path::Path;

/// Quotes text, where that is needed for the shell to read it as one word.
pub fn shell_word(word: &str) -> String {
    let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=./,:@+".contains(c));
    if plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// A path as one word, which no program takes for an option.
pub fn shell_path(path: impl AsRef<Path>) -> String {
    match path.as_ref().to_string_lossy() {
        text if text.starts_with('-') => shell_word(&format!("./{text}")),
        text => shell_word(&text),
    }
}
