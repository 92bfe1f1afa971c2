//! Builds a C or C++ plugin with clang.
//!
//! The sources beside the plugin's main file are always linked. Those in subfolders, and those that have a `main`, form
//! a static library, from which the linker takes what the plugin needs. So an existing game can be copied in whole, with
//! its front end, its tools and its tests.

mod clang;
mod layout;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandlot_contract::Result;

use self::clang::{Clang, Object, Unit};
use self::layout::{Layout, Source};
use super::language::Language;
use super::project::Project;
use super::sdk::write;
use super::stamp::listed_inputs;

pub(super) fn build(project: &Project, language: Language) -> Result<PathBuf> {
    let (clang, layout) = (Clang::find(project, language)?, Layout::of(project, language)?);
    let compile = |sources: &[Source]| clang.compile(sources.iter().map(|source| layout.unit(source)).collect());
    let own_flags = vec![format!("-DSANDLOT_NAME=\"{}\"", project.name).into()];
    let sdk = layout.sdk.iter().map(|path| Unit { path, flags: own_flags.clone() });
    let (sdk, mut objects) = (clang.compile(sdk.collect())?, compile(&layout.beside)?);

    let mut sources = Vec::from_iter(&layout.beside);
    // A front end that includes the headers of a library, such as SDL's, is no mistake.
    let is_needed =
        |(object, source): &(&Object, &Source)| source.is_entry || !source.is_optional && !object.lacks_header();
    let needed = objects.iter().zip(&layout.beside).filter(is_needed).map(|(object, _)| object).chain(&sdk);
    let broken = Vec::from_iter(needed.filter(|object| object.path.is_none()).map(|object| &*object.messages));
    if !broken.is_empty() {
        return Err(project.failure(&clang.name(), &broken.concat()));
    }
    let out = project.scratch.join("module.wasm");
    let link = |sources: &[&Source], objects: &[Object]| {
        let paths = |optional: bool| {
            let chosen = sources.iter().zip(objects).filter(move |(source, _)| source.is_optional == optional);
            chosen.filter_map(|(_, object)| object.path.as_deref())
        };
        let sdk = sdk.iter().filter_map(|object| object.path.as_deref());
        let always = sdk.chain(layout.objects.iter().map(PathBuf::as_path)).chain(paths(false));
        clang.link(&layout.flags, &Vec::from_iter(always), &Vec::from_iter(paths(true)), &out)
    };
    let mut linked = link(&sources, &objects)?;
    if linked.used.is_none() && !layout.below.is_empty() {
        objects.extend(compile(&layout.below)?);
        sources.extend(&layout.below);
        linked = link(&sources, &objects)?;
    }
    let Some(used) = linked.used else {
        let broken = objects.iter().filter(|object| object.path.is_none()).map(|object| &*object.messages);
        return Err(project.failure(&clang.name(), &String::from_iter(broken.chain([&*linked.messages]))));
    };
    report(project, &sources, &objects, &used);
    project.pass_on(&linked.messages);
    list_inputs(project, &objects, &out).map(|()| out)
}

/// Writes a Makefile rule beside the module, so that a change to a header outside the plugin's folder is noticed too.
fn list_inputs(project: &Project, objects: &[Object], out: &Path) -> Result<()> {
    let paths = objects.iter().filter_map(|object| object.path.as_ref());
    let inputs = BTreeSet::from_iter(paths.flat_map(|path| listed_inputs(&project.dir.join(path))));
    let words =
        inputs.iter().map(|input| format!(" {}", project.dir.join(input).to_string_lossy().replace(' ', "\\ ")));
    write(&out.with_extension("d"), format!("module.wasm:{}\n", String::from_iter(words)))
}

/// Passes on the warnings about the sources that the plugin uses, and names the other sources. `used` lists the linker's inputs.
fn report(project: &Project, sources: &[&Source], objects: &[Object], used: &str) {
    let mut unused = Vec::new();
    for (source, object) in sources.iter().zip(objects) {
        let name = source.path.display();
        match object.path.as_deref().and_then(Path::file_name) {
            Some(file) if used.contains(&*file.to_string_lossy()) => project.pass_on(&object.messages),
            _ if source.is_included => {}
            Some(_) => unused.push(name.to_string()),
            None => unused.push(format!("{name} (which does not compile: {})", object.first_error())),
        }
    }
    if !unused.is_empty() {
        tracing::info!("the plugin does not need, and so leaves out: {}", unused.join(", "));
    }
}
