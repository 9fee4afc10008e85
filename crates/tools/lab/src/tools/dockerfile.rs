//! Finds the base images that a Dockerfile references.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};

pub type Variables = BTreeMap<String, String>;

/// Expands `$NAME`, `${NAME}`, `${NAME:-default}` and `${NAME:+other}`.
pub fn expand_variables(text: &str, variables: &Variables) -> Result<String> {
    ensure!(text.len() <= 4096, "a name or an argument exceeds 4,096 bytes");
    let mut result = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        result += before;
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let (expression, after) = match after.strip_prefix('{') {
            Some(braced) => {
                let mut depth = 1;
                let end = braced.find(|c| {
                    depth += i32::from(c == '{') - i32::from(c == '}');
                    depth == 0
                });
                end.map(|end| (&braced[..end], &braced[end + 1..]))
                    .with_context(|| format!("{text} has no closing }}"))?
            }
            None => after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len())),
        };
        let (name, modifier) =
            expression.split_at(expression.find(|c| !is_name(c)).unwrap_or(expression.len()));
        let value = variables
            .get(name)
            .filter(|value| !value.is_empty() || !modifier.starts_with(':'));
        result += &match (modifier.trim_start_matches(':').split_at_checked(1), value) {
            (None, _) | (Some(("-", _)), Some(_)) | (Some(("+", _)), None) => {
                value.cloned().unwrap_or_default()
            }
            (Some(("-" | "+", other)), _) => expand_variables(other, variables)?,
            _ => {
                bail!("the image policy cannot expand {text}; write it with ${{NAME}} or ${{NAME:-default}}")
            }
        };
        rest = after;
    }
    Ok(result + rest)
}

/// Returns each instruction on one line, without comments or here-documents. A `syntax` directive is treated
/// as an instruction that references its image.
fn parse_instructions(dockerfile: &str) -> Vec<String> {
    let directives = dockerfile
        .lines()
        .map_while(|line| line.strip_prefix('#')?.split_once('='));
    let directives =
        BTreeMap::from_iter(directives.map(|(key, value)| (key.trim().to_lowercase(), value.trim())));
    let escape = directives.get("escape").copied().unwrap_or("\\");
    let mut instructions = Vec::from_iter(
        directives
            .get("syntax")
            .map(|image| format!("COPY --from={image}")),
    );
    let mut lines = dockerfile.lines();
    let mut current = String::new();
    while let Some(line) = lines.next() {
        if line.trim().is_empty() || line.trim_start().starts_with('#') {
            continue;
        }
        if let Some(start) = line.trim_end().strip_suffix(escape) {
            current += start;
            continue;
        }
        current += line;
        for token in current
            .split_whitespace()
            .filter_map(|token| token.strip_prefix("<<"))
        {
            let end = token.trim_start_matches('-').trim_matches(['"', '\'']);
            let is_end = |line: &str| line.trim() == end;
            if end.starts_with(char::is_alphabetic) && lines.clone().any(is_end) {
                lines.find(|line| is_end(line));
            }
        }
        instructions.push(std::mem::take(&mut current));
    }
    instructions.into_iter().chain([current]).collect()
}

/// Returns the images in `FROM`, `COPY --from` and `RUN --mount`, with build arguments expanded.
pub fn find_base_images(dockerfile: &str, arguments: &Variables) -> Result<Vec<String>> {
    let mut global = Variables::new();
    let mut local = Variables::new();
    let mut stages = Vec::<String>::new();
    let mut images = Vec::<String>::new();
    for instruction in parse_instructions(dockerfile) {
        let mut tokens = instruction.split_whitespace();
        let keyword = tokens.next().unwrap_or_default().to_uppercase();
        let tokens = Vec::from_iter(tokens);
        let (flags, operands) =
            tokens.split_at(tokens.iter().take_while(|token| token.starts_with("--")).count());
        let mut sources = Vec::new();
        match keyword.as_str() {
            "ARG" | "ENV" => {
                for declaration in shlex::split(&operands.join(" ")).unwrap_or_default() {
                    let (name, default) = declaration
                        .split_once('=')
                        .map_or((&*declaration, None), |(name, value)| (name, Some(value)));
                    let provided = arguments.get(name).filter(|_| keyword == "ARG").cloned();
                    let scope = if stages.is_empty() { &global } else { &local };
                    let value = provided
                        .or(default.and_then(|value| expand_variables(value, scope).ok()))
                        .or(global.get(name).cloned());
                    if stages.is_empty() {
                        &mut global
                    } else {
                        &mut local
                    }
                    .extend(value.map(|value| (name.into(), value)));
                }
            }
            "FROM" => sources.push(expand_variables(
                operands.first().context("a FROM names no image")?,
                &global,
            )?),
            "COPY" | "ADD" | "RUN" => {
                let options = flags.iter().flat_map(|flag| {
                    flag.trim_start_matches("--")
                        .trim_start_matches("mount=")
                        .split(',')
                });
                for source in options.filter_map(|option| option.trim_matches('"').strip_prefix("from=")) {
                    sources.push(expand_variables(
                        source,
                        &global.clone().into_iter().chain(local.clone()).collect(),
                    )?);
                }
            }
            _ => {}
        }
        for source in sources.iter().map(|source| source.trim_matches(['"', '\''])) {
            let is_stage = stages.contains(&source.to_lowercase())
                || source.parse().is_ok_and(|index: usize| index < stages.len());
            ensure!(
                !source.is_empty(),
                "`{instruction}` expands to an empty image name; set its argument in buildArgs"
            );
            if !is_stage && source != "scratch" && !images.iter().any(|known| known == source) {
                images.push(source.into());
            }
        }
        if keyword == "FROM" {
            stages.push(
                operands
                    .get(2)
                    .map(|name| name.to_lowercase())
                    .unwrap_or_default(),
            );
            local.clear();
        }
    }
    ensure!(!stages.is_empty(), "the Dockerfile has no FROM");
    Ok(images)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base_images_are_found_and_stages_are_excluded() {
        let dockerfile = r#"# syntax=frontend:1
ARG HOST=docker.io TAG
ARG BASE="${HOST}/base:${TAG:-1}"
from --platform=linux/amd64 $BASE AS Build
RUN python3 <<'END'
from os import path
END
ARG TOOL=tool:2
RUN --mount=type=bind,from=${TOOL},target=/t \
  # FROM comment
  echo --from=nothing
FROM \
  build
COPY --chown=1 --from=127.0.0.1:5000/secret /a /a
COPY --from=0 /b /b
FROM scratch
"#;
        let found = find_base_images(dockerfile, &[("HOST".into(), "quay.io".into())].into()).unwrap();
        assert_eq!(
            found,
            ["frontend:1", "quay.io/base:1", "tool:2", "127.0.0.1:5000/secret"]
        );
        for (dockerfile, expected_message) in [
            ("FROM $NONE", "buildArgs"),
            ("RUN true", "no FROM"),
            ("FROM ${A#b}", "cannot expand"),
        ] {
            assert!(
                find_base_images(dockerfile, &Variables::new())
                    .unwrap_err()
                    .to_string()
                    .contains(expected_message),
                "{dockerfile}"
            );
        }
    }
}
