//! Finds a clang that builds for WASI, and runs it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use sandlot_contract::{Error, Result};
use sha2::{Digest, Sha256};

use crate::authoring::language::Language;
use crate::authoring::project::Project;
use crate::authoring::sdk::{SDK, write};
use crate::authoring::stamp::listed_inputs;
use crate::authoring::tools::find;

pub(super) const CPP_EXTENSIONS: [&str; 3] = ["cpp", "cc", "cxx"];
const TARGET: &str = "--target=wasm32-wasi";
/// The parts of POSIX that WASI's C library can imitate, so that a game that calls `clock` or `signal` builds.
const EMULATED: [&str; 4] = ["getpid", "mman", "process-clocks", "signal"];
/// The functions whose calls the SDK's `pointers.c` watches.
const WRAPPED: [&str; 6] = ["malloc", "calloc", "realloc", "aligned_alloc", "posix_memalign", "free"];

pub(super) struct Clang<'a> {
    project: &'a Project,
    program: PathBuf,
    is_cpp: bool,
}

/// A source to compile, by its path from the plugin's folder.
pub(super) struct Unit<'a> {
    pub path: &'a Path,
    pub flags: Vec<OsString>,
}

/// The result of compiling a source.
pub(super) struct Object {
    /// The object file, unless the source does not compile.
    pub path: Option<PathBuf>,
    pub messages: String,
}

impl Object {
    pub fn first_error(&self) -> &str {
        self.messages.lines().find_map(|line| Some(line.split_once("error: ")?.1)).unwrap_or("clang failed")
    }

    /// Whether the source includes a header that WASI does not have.
    pub fn lacks_header(&self) -> bool {
        self.messages.lines().any(|line| line.contains("fatal error: ") && line.ends_with("file not found"))
    }
}

/// The result of linking.
pub(super) struct Linked {
    /// The linker's list of the files that it took in, unless it has failed.
    pub used: Option<String>,
    pub messages: String,
}

/// The words of a variable such as `CFLAGS`.
fn words_of(variable: &str) -> Vec<String> {
    std::env::var(variable).unwrap_or_default().split_whitespace().map(String::from).collect()
}

impl<'a> Clang<'a> {
    /// A clang that can link against WASI's libraries for the language. Each candidate is tried on a small program.
    pub fn find(project: &'a Project, language: Language) -> Result<Self> {
        let is_cpp = language == Language::Cpp;
        let (source, text) = if is_cpp {
            ("probe.cpp", "#include <new>\nint main() { delete new int; }\n")
        } else {
            ("probe.c", "#include <stdio.h>\nint main(void) { return puts(\"\"); }\n")
        };
        let source = project.scratch.join(source);
        write(&source, text)?;
        let links = |clang: &Self| {
            let mut probe = clang.linker();
            probe.arg(&source).arg("-o").arg(project.scratch.join("probe.wasm"));
            project.capture(&mut probe).is_ok_and(|done| done.status.success())
        };
        let sdk = std::env::var_os("WASI_SDK_PATH").map(|folder| Path::new(&folder).join("bin/clang"));
        let numbered = (15..=23).rev().map(|version| format!("clang-{version}").into());
        let programs = sdk.into_iter().chain(["clang".into()]).chain(numbered).filter_map(|name| find([name]));
        programs.map(|program| Self { project, program, is_cpp }).find(links).ok_or_else(|| {
            let (what, more) =
                if is_cpp { (" C++", " libc++-19-dev-wasm32 libc++abi-19-dev-wasm32") } else { ("", "") };
            let apt = format!("sudo apt-get install clang-19 lld-19 wasi-libc libclang-rt-19-dev-wasm32{more}");
            Error::new(format!("a clang that builds{what} for WASI is not installed"))
                .help(format!("run `{apt}`, or set WASI_SDK_PATH to a wasi-sdk"))
        })
    }

    pub fn name(&self) -> String {
        self.program.file_name().unwrap_or_default().display().to_string()
    }

    fn linker(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(self.is_cpp.then_some("--driver-mode=g++")).args([TARGET, "-Qunused-arguments"]);
        command.args(self.is_cpp.then_some("-fno-exceptions"));
        command
    }

    /// Compiles sources side by side, and returns their results in order.
    pub fn compile(&self, units: Vec<Unit>) -> Result<Vec<Object>> {
        let next = AtomicUsize::new(0);
        let work = || {
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            Vec::from_iter(indices.map_while(|index| Some((index, self.object(units.get(index)?)))))
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(units.len());
        let mut done = std::thread::scope(|scope| {
            let spawn = |_| std::thread::Builder::new().name("clang".into()).spawn_scoped(scope, work).ok();
            let (others, mut done) = (Vec::from_iter((1..threads).filter_map(spawn)), work());
            done.extend(others.into_iter().flat_map(|other| other.join().expect("compiling does not panic")));
            done
        });
        done.sort_by_key(|(index, _)| *index);
        done.into_iter().map(|(_, object)| object).collect()
    }

    /// Compiles a source, unless the last build did so with the same flags, and from the same files.
    fn object(&self, unit: &Unit) -> Result<Object> {
        let is_cpp = unit.path.extension().is_some_and(|own| CPP_EXTENSIONS.iter().any(|extension| own == *extension));
        let mut command = Command::new(&self.program);
        command.args([TARGET, "-Qunused-arguments", "-O2", "-c", "-MD"]);
        command.args(EMULATED.map(|part| format!("-D_WASI_EMULATED_{}", part.to_uppercase().replace('-', "_"))));
        if is_cpp {
            command.args(["-std=gnu++20", "-fno-exceptions"]);
        }
        let flags = unit
            .flags
            .iter()
            .cloned()
            .chain(words_of(if is_cpp { "CXXFLAGS" } else { "CFLAGS" }).into_iter().map(Into::into));
        command.args(flags.filter(|flag| applies(&flag.to_string_lossy(), is_cpp)));
        command.arg("-I").arg(Path::new(SDK).join(Language::C.sdk()));
        if self.is_cpp {
            command.args(["-DSANDLOT_CPP", "-I"]).arg(Path::new(SDK).join(Language::Cpp.sdk()));
        }
        // The prefix keeps a name that starts with a dash from being taken for a flag.
        let is_dashed = unit.path.as_os_str().as_encoded_bytes().starts_with(b"-");
        command.arg(Path::new(if is_dashed { "." } else { "" }).join(unit.path));

        let key = hex::encode(&Sha256::digest(unit.path.as_os_str().as_encoded_bytes())[..6]);
        let stem = unit.path.file_stem().unwrap_or_default().to_string_lossy();
        let stem = String::from_iter(stem.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_'));
        let path = Path::new(SDK).join(format!("build/objects/{stem}-{key}.o"));
        let (whole, setting) = (self.project.dir.join(&path), format!("{command:?}"));
        let digest = || {
            let mut digest = Sha256::new_with_prefix(&setting);
            for input in listed_inputs(&whole).iter().chain([&path]) {
                digest.update(fs::read(self.project.dir.join(input)).ok()?);
            }
            Some(digest.finalize().to_vec())
        };
        let record = whole.with_extension("sha256");
        if fs::read(&record).is_ok_and(|last| Some(last) == digest()) {
            return Ok(Object { path: Some(path), messages: String::new() });
        }
        write(&record, "")?;
        let done = self.project.capture(command.arg("-o").arg(&path))?;
        let messages = String::from_utf8_lossy(&done.stderr).into_owned();
        // A source with warnings is compiled each time, so that they are shown until they are mended.
        if done.status.success() && messages.is_empty() {
            write(&record, digest().unwrap_or_default())?;
        }
        Ok(Object { path: done.status.success().then_some(path), messages })
    }

    /// Links the objects in `always`, and those of `library` that they need, into the module `out`.
    pub fn link(&self, flags: &[OsString], always: &[&Path], library: &[&Path], out: &Path) -> Result<Linked> {
        let mut command = self.linker();
        // With the stack first, its overflow traps rather than overwrite the globals.
        command.args(["-mexec-model=reactor", "-Wl,--trace,--stack-first,-z,stack-size=1048576"]);
        command.arg("-Wl,--strip-debug,--keep-section=name");
        command.args(WRAPPED.map(|name| format!("-Wl,--wrap={name}")));
        command.args(always).arg("-Wl,--start-lib").args(library).arg("-Wl,--end-lib");
        // The user's flags may name more sources.
        command.arg("-I").arg(Path::new(SDK).join(Language::C.sdk()));
        // Given `-O2`, clang also runs any `wasm-opt` on PATH, which drops the names that a stack trace needs.
        let variable = words_of(if self.is_cpp { "CXXFLAGS" } else { "CFLAGS" });
        command.args(["-Xclang", "-O2"]).args(flags).args(variable).arg("-O0");
        command.args(EMULATED.map(|part| format!("-lwasi-emulated-{part}")));
        let done = self.project.capture(command.arg("-o").arg(out))?;
        let [used, messages] = [done.stdout, done.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Linked { used: done.status.success().then_some(used), messages })
    }
}

/// Whether a user's flag is one for compiling a source in this language. The files among the flags are only linked.
fn applies(flag: &str, is_cpp: bool) -> bool {
    match flag.strip_prefix("-std=") {
        Some(standard) => standard.contains("++") == is_cpp,
        None => flag.starts_with('-') || ![".c", ".o", ".a", ".cpp"].iter().any(|end| flag.ends_with(end)),
    }
}
