//! Finds the sources, the headers and the flags in a C or C++ plugin's folder.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use sandlot_contract::Result;

use super::clang::{CPP_EXTENSIONS, Unit};
use crate::authoring::language::Language;
use crate::authoring::listing::list_where;
use crate::authoring::project::Project;
use crate::authoring::sdk::SDK;
use crate::config::read_text;

/// The file in which a plugin may keep flags for the compiler, one on each line.
const FLAGS_FILE: &str = "build_flags.txt";
const HEADER_EXTENSIONS: [&str; 7] = ["h", "hh", "hpp", "hxx", "inc", "inl", "def"];

/// One of the plugin's own source files.
pub(super) struct Source {
    /// Its path from the plugin's folder.
    pub path: PathBuf,
    /// Whether it is `plugin.c` or `plugin.cpp`.
    pub is_entry: bool,
    /// Whether it is linked only if the plugin needs something that it defines.
    pub is_optional: bool,
    /// Whether another source includes a file of its name.
    pub is_included: bool,
    has_main: bool,
}

pub(super) struct Layout {
    /// The sources in the plugin's folder itself. The entry is last, so that the others' globals are constructed before its own.
    pub beside: Vec<Source>,
    /// The sources in subfolders.
    pub below: Vec<Source>,
    /// The SDK's sources.
    pub sdk: Vec<PathBuf>,
    /// The object files of the SDK and of the plugin's folder.
    pub objects: Vec<PathBuf>,
    /// The flags from [`FLAGS_FILE`].
    pub flags: Vec<OsString>,
    /// The folders that hold headers, and their parents, with the shallowest first.
    include: Vec<PathBuf>,
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own == *extension))
}

impl Layout {
    pub fn of(project: &Project, language: Language) -> Result<Self> {
        let is_source = |path: &Path| {
            has_extension(path, &["c"]) || language == Language::Cpp && has_extension(path, &CPP_EXTENSIONS)
        };
        let is_code =
            |path: &Path| is_source(path) || has_extension(path, &HEADER_EXTENSIONS) || has_extension(path, &["o"]);
        let (own, sdk) = (list_where(&project.dir, &is_code)?, Path::new(SDK).join(Language::C.sdk()));
        let own = Vec::from_iter(own.into_iter().map(|file| file.name));
        let sdk =
            Vec::from_iter(list_where(&project.dir.join(&sdk), &is_code)?.iter().map(|file| sdk.join(&file.name)));
        let read = |path: &Path| fs::read(project.dir.join(path)).unwrap_or_default();
        let is_beside = |path: &Path| path.components().count() == 1;

        let texts = own
            .iter()
            .filter(|path| is_source(path))
            .map(|path| (path, String::from_utf8_lossy(&read(path)).into_owned()));
        let texts = Vec::from_iter(texts);
        let source = |(path, text): &(&PathBuf, String)| {
            let is_entry = *path == Path::new(language.marker());
            let is_included = texts.iter().any(|(other, text)| is_beside(other) && includes(text, path));
            let has_main = mentions_main(text);
            let is_optional = !is_entry && (has_main || is_included || !is_beside(path));
            Source { path: path.into(), is_entry, is_optional, is_included, has_main }
        };
        let (mut beside, below): (Vec<_>, _) = texts.iter().map(source).partition(|source| is_beside(&source.path));
        beside.sort_by_key(|source| source.is_entry);

        // A game's own `make` may have left object files for the user's machine, which are of no use here.
        let is_object = |path: &&PathBuf| {
            has_extension(path, &["o"]) && [&b"\0asm"[..], b"BC"].iter().any(|magic| read(path).starts_with(magic))
        };
        let objects = sdk.iter().chain(own.iter().filter(|path| is_beside(path))).filter(is_object).cloned().collect();
        let headers = own.iter().filter(|path| has_extension(path, &HEADER_EXTENSIONS));
        let folders = headers.flat_map(|header| header.ancestors().skip(1)).chain([Path::new("")]);
        let folders =
            BTreeSet::from_iter(folders.map(|folder| (folder.components().count(), Path::new(".").join(folder))));
        Ok(Self {
            beside,
            below,
            sdk: sdk.into_iter().filter(|path| is_source(path)).collect(),
            objects,
            flags: read_flags(&project.dir.join(FLAGS_FILE))?,
            include: folders.into_iter().map(|(_, folder)| folder).collect(),
        })
    }

    /// How a source is compiled.
    pub fn unit<'a>(&self, source: &'a Source) -> Unit<'a> {
        let mut flags: Vec<OsString> = Vec::new();
        if source.path.components().count() == 1 {
            flags.extend(["-Wall", "-Wextra", "-Wno-missing-field-initializers"].map(Into::into));
        }
        // Several sources that the plugin needs may each have a `main`, so each gets another name.
        if source.has_main {
            let name = hex::encode(source.path.as_os_str().as_encoded_bytes());
            flags.push(format!("-Dmain=sandlot_main_{name}").into());
            flags.push("-Wno-return-type".into());
        }
        // A game's own "time.h" is found by that spelling, and does not hide <time.h>.
        for folder in &self.include {
            flags.extend(["-iquote".into(), folder.into(), "-idirafter".into(), folder.into()]);
        }
        flags.extend(self.flags.iter().cloned());
        Unit { path: &source.path, flags }
    }
}

fn read_flags(path: &Path) -> Result<Vec<OsString>> {
    let text = if path.exists() { read_text(path)? } else { String::new() };
    let mut flags = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        // A path or a macro's value may have spaces in it, so only a space before a dash or after a lone flag parts two arguments.
        for (index, piece) in line.split(" -").enumerate() {
            let piece = format!("{}{}", if index == 0 { "" } else { "-" }, piece.trim());
            match piece.split_once(' ') {
                Some((flag @ ("-I" | "-D" | "-U" | "-L" | "-include" | "-isystem" | "-iquote"), value)) => {
                    flags.extend([flag.into(), value.trim().into()]);
                }
                _ => flags.push(piece.into()),
            }
        }
    }
    Ok(flags)
}

/// Whether a source has a line that includes a file by this path.
fn includes(text: &str, path: &Path) -> bool {
    let directives =
        text.lines().filter_map(|line| line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include"));
    directives.filter_map(|rest| rest.split('"').nth(1)).any(|name| Path::new(name.trim_start_matches("./")) == path)
}

/// Whether a source seems to define `main`. One that only mentions it is then linked as a library, which does no harm.
fn mentions_main(text: &str) -> bool {
    text.match_indices("main").any(|(start, word)| {
        let (before, after) = (&text[..start], &text[start + word.len()..]);
        before.ends_with(char::is_whitespace)
            && ["int", "void", "auto"].iter().any(|kind| before.trim_end().ends_with(kind))
            && after.trim_start().starts_with('(')
    })
}
