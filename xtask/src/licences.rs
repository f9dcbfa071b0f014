//! The notices of the crates that are built into the command.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{cargo, output_of};

const NOTICE_FILES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

/// Each crate with its licence's name, then each text once. `selection` is as for `cargo build`.
pub fn of_crates(selection: &[&str]) -> Result<String> {
    let tree = ["tree", "--locked", "--edges=normal,no-proc-macro", "--prefix=none"];
    let tree = output_of(cargo().args(tree).args(selection))?;
    let built = BTreeSet::from_iter(tree.lines().filter_map(|line| line.split(" (").next()));
    let metadata = output_of(cargo().args(["metadata", "--locked", "--format-version=1"]))?;
    let metadata = serde_json::from_str::<Value>(&metadata)?;

    let mut page =
        String::from("dblock contains Rust's standard library (MIT OR Apache-2.0) and:\n\n");
    let mut crates_by_text = BTreeMap::<String, Vec<String>>::new();
    for package in metadata["packages"].as_array().context("cargo lists no packages")? {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        let name = format!("{} v{}", field("name"), field("version"));
        let is_ours = package["source"].is_null();
        if is_ours || !built.contains(name.as_str()) {
            continue;
        }
        page += &format!("{name}: {} <{}>\n", field("license"), field("repository"));
        for text in notices(&Path::new(field("manifest_path")).with_file_name(""))? {
            crates_by_text.entry(text).or_default().push(name.clone());
        }
    }
    for (text, crates) in crates_by_text {
        page += &section(&crates.join(", "), &text);
    }
    Ok(page)
}

pub fn section(subject: &str, text: &str) -> String {
    format!("\n==== {subject}\n\n{}\n", text.trim_end())
}

/// Also those one folder down, where a crate keeps the C library that it wraps.
fn notices(package: &Path) -> Result<BTreeSet<String>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(package)? {
        let path = entry?.path();
        if path.is_dir() {
            for inner in fs::read_dir(&path)? {
                paths.push(inner?.path());
            }
        }
        paths.push(path);
    }
    let mut texts = BTreeSet::new();
    for path in paths.into_iter().filter(|path| path.is_file()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_uppercase();
        if NOTICE_FILES.iter().any(|start| name.starts_with(start)) {
            texts.insert(String::from_utf8_lossy(&fs::read(path)?).into_owned());
        }
    }
    Ok(texts)
}
