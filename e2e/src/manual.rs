//! Parses the manual's pages for the tests.

use std::path::{Path, PathBuf};

use anyhow::Result;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

#[derive(Default)]
pub struct Page {
    pub path: PathBuf,
    /// The language and the text of each code block.
    pub blocks: Vec<(String, String)>,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
}

/// Returns the root of the checkout.
pub fn repository_root() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// Recursively finds the files with `extension` under `directory`.
pub fn find_files(directory: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs_err::read_dir(directory)? {
        match entry?.path() {
            path if path.is_dir() => paths.extend(find_files(&path, extension)?),
            path => paths.extend(
                path.extension()
                    .is_some_and(|actual| actual == extension)
                    .then_some(path),
            ),
        }
    }
    Ok(paths)
}

pub fn read_pages() -> Result<Vec<Page>> {
    find_files(&repository_root().join("docs"), "md")?
        .iter()
        .chain([&repository_root().join("README.md")])
        .map(|path| read_page(path))
        .collect()
}

/// Returns the anchor that GitHub generates for `heading`.
pub fn heading_anchor(heading: &str) -> String {
    let is_allowed = |character: &char| character.is_alphanumeric() || "-_".contains(*character);
    heading
        .to_lowercase()
        .replace(' ', "-")
        .chars()
        .filter(is_allowed)
        .collect()
}

fn read_page(path: &Path) -> Result<Page> {
    let mut page = Page {
        path: fs_err::canonicalize(path)?,
        ..Page::default()
    };
    let mut language = String::new();
    let mut text = String::new();
    for event in Parser::new_ext(&fs_err::read_to_string(path)?, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Link { dest_url, .. }) => page.links.push(dest_url.to_string()),
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(name))) => {
                language = name.to_string();
                text = String::new();
            }
            Event::Text(fragment) | Event::Code(fragment) => text += &fragment,
            Event::End(TagEnd::Heading(_)) => page.anchors.push(heading_anchor(&text)),
            Event::End(TagEnd::CodeBlock) => page.blocks.push((std::mem::take(&mut language), text.clone())),
            _ => {}
        }
    }
    Ok(page)
}
