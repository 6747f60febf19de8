//! What depends on what.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    process::Command,
};

use anyhow::Result;
use nodeproof_e2e::{built, in_package};
use regex::Regex;

#[test]
fn no_docker_crate_is_beneath_verify() -> Result<()> {
    let arguments = "tree --locked --offline --package nodeproof-verify --edges normal --prefix none";
    let tree = String::from_utf8(Command::new(env!("CARGO")).args(arguments.split(' ')).output()?.stdout)?;
    assert!(tree.contains("nodeproof-probe") && !tree.contains("bollard") && !tree.contains("provision"), "{tree}");
    Ok(())
}

#[test]
fn the_agent_and_the_web_app_are_built_from_no_native_code() -> Result<()> {
    let embedded = built("../embedded")?;
    for (name, allowed) in [("agent", "crates/(agent|names|node)/"), ("web", "web/|crates/(analysis|model|names)/")] {
        let (allowed, mut sources) = (Regex::new(allowed)?, Vec::new());
        for target in fs::read_dir(embedded.join(name))? {
            let read =
                fs::read_to_string(target?.path().join(format!("{name}/nodeproof-{name}.d"))).unwrap_or_default();
            sources.extend(read.replace("\\ ", "_").split_whitespace().skip(1).map(str::to_owned));
        }
        assert!(!sources.is_empty(), "{name}");
        assert_eq!(sources.iter().find(|file| !allowed.is_match(file) || file.contains("src/judge")), None);
    }
    Ok(())
}

type Module = Vec<String>;

/// Each module's code, without its comments and tests.
fn read_modules(directory: &Path, parent: &[String], all: &mut BTreeMap<Module, String>) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let module =
            if name == "lib" || name == "main" { Vec::new() } else { [parent, std::slice::from_ref(&name)].concat() };
        if path.is_dir() && name != "tests" {
            read_modules(&path, &module, all)?;
        } else if name != "tests" {
            let text = fs::read_to_string(path)?;
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default().lines();
            all.insert(module, code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join(" "));
        }
    }
    Ok(())
}

/// The paths of a `use` tree, as written.
fn expand(tree: &str) -> Vec<String> {
    let (mut prefixes, mut paths) = (vec![String::new()], Vec::new());
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let word = piece.trim_end_matches(['{', '}', ',']).split_whitespace().next().unwrap_or_default();
        let path = prefixes.concat() + word;
        match piece.chars().last() {
            Some('{') => prefixes.push(word.to_owned()),
            end => {
                paths.extend((!word.is_empty()).then_some(path));
                prefixes.truncate(prefixes.len() - usize::from(end == Some('}')));
            }
        }
    }
    paths
}

/// The files of a crate that lead back to themselves. A re-export counts as the file that it comes from.
fn in_circles(source: &Path) -> Result<Vec<String>> {
    let (uses, inline, mut modules) =
        (Regex::new(r"(pub\S* )?\buse ([\w\s:{},*]+);")?, Regex::new(r"\w+(::\w+)+")?, BTreeMap::new());
    read_modules(source, &[], &mut modules)?;
    let absolute = |from: &Module, path: &str| {
        let (mut at, mut parts) = (from.clone(), path.split("::").map(str::to_owned).peekable());
        if parts.next_if_eq("crate").is_some() {
            at.clear();
        } else if parts.peek()? != "super"
            && !modules.contains_key(&[from.clone(), vec![parts.peek()?.clone()]].concat())
        {
            return None;
        }
        while parts.next_if_eq("super").is_some() {
            at.pop();
        }
        Some(at.into_iter().chain(parts).collect::<Module>())
    };
    let written = |module: &Module, with_exports: bool| {
        let trees = uses.captures_iter(&modules[module]).filter(|found| with_exports || found.get(1).is_none());
        trees.flat_map(|found| expand(&found[2])).filter_map(|path| absolute(module, &path)).collect::<Vec<_>>()
    };
    let file_of = |mut path: Module| loop {
        let length = (0..=path.len()).rfind(|length| modules.contains_key(&path[..*length])).unwrap_or_default();
        let module = path[..length].to_vec();
        match written(&module, true).into_iter().find(|it| it.last() == path.get(length) && !path.starts_with(it)) {
            Some(origin) => path = origin,
            None => break module,
        }
    };
    let imports = |module: &Module| {
        let code = uses.replace_all(&modules[module], "");
        let paths = inline.find_iter(&code).filter_map(|path| absolute(module, path.as_str()));
        paths.chain(written(module, false)).map(file_of).filter(|other| other != module).collect::<BTreeSet<_>>()
    };
    // Whatever imports nothing that is left, or is imported by nothing that is left, is in no circle.
    let mut left: BTreeMap<&Module, BTreeSet<Module>> =
        modules.keys().map(|module| (module, imports(module))).collect();
    for _ in 0..modules.len() {
        let before = left.clone();
        left.retain(|module, its| {
            its.iter().any(|it| before.contains_key(it)) && before.values().any(|it| it.contains(*module))
        });
    }
    Ok(left.keys().map(|module| format!("crate::{}", module.join("::"))).collect())
}

#[test]
fn no_files_import_each_other_in_a_circle() -> Result<()> {
    let crates = fs::read_dir(in_package("../crates"))?.flatten().map(|entry| entry.path());
    for package in crates.chain(["../web", "../xtask"].map(in_package)) {
        assert_eq!(in_circles(&package.join("src"))?, [""; 0], "{}", package.display());
    }
    Ok(())
}

#[test]
fn a_circle_is_found_through_a_re_export() -> Result<()> {
    let source = tempfile::tempdir()?;
    let (root, a, b) =
        ("mod a; mod b; mod c; pub use b::B;", "use crate::{B, c::{self, C}};", "fn f() { super::a::g() }");
    for (name, code) in [("lib.rs", root), ("a.rs", a), ("b.rs", b), ("c.rs", "")] {
        fs::write(source.path().join(name), code)?;
    }
    assert_eq!(in_circles(source.path())?, ["crate::a", "crate::b"]);
    Ok(())
}
