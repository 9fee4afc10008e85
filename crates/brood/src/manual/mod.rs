//! Tests that the manual is consistent with the program.

mod reference;

use anyhow::Result;
use brood_e2e::manual::read_pages;
use clap::Parser;

use crate::arguments::Arguments;

/// Returns the arguments of each `brood` invocation in a line of shell.
fn parse_invocations(line: &str) -> Vec<Vec<String>> {
    let args = shlex::split(line).unwrap_or_default();
    let ends_command = |arg: &String| arg.trim_start_matches('2').starts_with(['|', '&', ';', '<', '>']);
    let from_program = |command: &[String]| {
        Vec::from_iter(
            command
                .iter()
                .skip_while(|arg| *arg == "sudo" || arg.contains('='))
                .cloned(),
        )
    };
    let is_brood =
        |command: &Vec<String>| command.first().and_then(|path| path.rsplit('/').next()) == Some("brood");
    args.split(ends_command)
        .map(from_program)
        .filter(is_brood)
        .collect()
}

#[test]
fn every_command_in_the_manual_parses() -> Result<()> {
    let mut count = 0;
    let mut errors = Vec::new();
    for page in read_pages()? {
        for (language, text) in &page.blocks {
            let text = text.replace("\\\n", " ");
            let lines = text.lines().filter_map(|line| match language.as_str() {
                "sh" => Some(line),
                "console" => line.strip_prefix("$ "),
                _ => None,
            });
            for args in lines.flat_map(parse_invocations) {
                count += 1;
                let error = Arguments::try_parse_from(&args)
                    .err()
                    .filter(clap::Error::use_stderr);
                errors.extend(error.map(|error| format!("{}: {args:?}: {error}", page.path.display())));
            }
        }
    }
    assert!(count > 30, "of {count} commands:\n{}", errors.join("\n"));
    assert!(errors.is_empty(), "of {count} commands:\n{}", errors.join("\n"));
    Ok(())
}

#[test]
fn every_link_in_the_manual_resolves() -> Result<()> {
    let pages = read_pages()?;
    let mut broken_links = Vec::new();
    for page in &pages {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.path.clone()
            } else {
                page.path.with_file_name(file)
            };
            let has_anchor = |target| {
                pages
                    .iter()
                    .any(|other| other.path == target && other.anchors.contains(&anchor.into()))
            };
            if !target
                .canonicalize()
                .is_ok_and(|target| anchor.is_empty() || has_anchor(target))
            {
                broken_links.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert_eq!(broken_links, [""; 0]);
    Ok(())
}
