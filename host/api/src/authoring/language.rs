//! The languages that plugins are written in.

use std::path::Path;

use sandlot_contract::{Error, Result};

/// A language that has an SDK.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// Rust, which cargo builds.
    Rust,
    /// C, which clang builds.
    C,
    /// C++, which clang builds, on top of the C SDK.
    Cpp,
    /// Go, which its own toolchain builds.
    Go,
    /// Python, which runs from its source, or which componentize-py builds.
    Python,
    /// JavaScript, which jco builds.
    Js,
    /// TypeScript, which jco builds.
    Ts,
}

impl Language {
    /// Every language, in the order in which help lists them.
    pub const ALL: &[Self] = &[Self::Rust, Self::C, Self::Cpp, Self::Go, Self::Python, Self::Js, Self::Ts];

    /// The language of the plugin in the folder `dir`.
    pub fn of(dir: &Path) -> Result<Self> {
        let all = Self::ALL.iter();
        let markers = |languages: Vec<&Self>| Vec::from_iter(languages.into_iter().map(|own| own.marker())).join(", ");
        if dir.is_file() {
            return Err(Error::new(format!("{} is a file", dir.display())).help("name the plugin's folder"));
        }
        let mut found = Vec::from_iter(all.clone().filter(|language| dir.join(language.marker()).is_file()));
        // The first release knew neither C++ nor Go, so it has built folders that hold their markers beside another.
        let (later, released): (Vec<&Self>, _) =
            found.iter().copied().partition(|own| matches!(own, Self::Cpp | Self::Go));
        if released.len() == 1 && !later.is_empty() {
            tracing::warn!("{} has {}, and so its {} is not used", dir.display(), released[0].marker(), markers(later));
            found = released;
        }
        match found[..] {
            [&language] => Ok(language),
            [] => {
                Err(Error::new(format!("{} holds no plugin: it has none of {}", dir.display(), markers(all.collect())))
                    .help("start one with `sandlot plugin new`"))
            }
            ref several => {
                Err(Error::new(format!("{} has each of {}", dir.display(), markers(several.into()))).help("keep one"))
            }
        }
    }

    /// The language's name in the paths of the templates, such as `python`.
    pub fn name(self) -> &'static str {
        self.spellings()[0]
    }

    /// The words that `--lang` takes for the language, starting with its name.
    pub fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["rust"],
            Self::C => &["c"],
            Self::Cpp => &["cpp", "c++"],
            Self::Go => &["go", "golang"],
            Self::Python => &["python", "py"],
            Self::Js => &["js", "javascript"],
            Self::Ts => &["ts", "typescript"],
        }
    }

    /// The file whose presence shows that a folder holds a plugin in this language.
    pub fn marker(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::C => "plugin.c",
            Self::Cpp => "plugin.cpp",
            Self::Go => "plugin.go",
            Self::Python => "plugin.py",
            Self::Js => "plugin.js",
            Self::Ts => "plugin.ts",
        }
    }

    /// The folder of the language's SDK, among the embedded sources and within [`super::sdk::SDK`].
    pub fn sdk(self) -> String {
        format!("plugins/sdk/{}", if self == Self::Ts { Self::Js } else { self }.name())
    }
}
