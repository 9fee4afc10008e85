//! Translates Go's RE2 syntax into the syntax of the regex crate.

use anyhow::{Context, Result, bail, ensure};
use regex::{Regex, RegexBuilder};

const MAX_REPEAT: u32 = 1000;
const MAX_PROGRAM: usize = 32 << 20;

pub fn compile(pattern: &str) -> Result<Regex> {
    let translated = Translator {
        rest: pattern,
        output: String::new(),
    }
    .translate()?;
    let built = RegexBuilder::new(&translated)
        .size_limit(MAX_PROGRAM)
        .nest_limit(1000)
        .build();
    // Only the last line is kept, because the others quote the translated pattern instead of the user's.
    built.map_err(|error| {
        anyhow::anyhow!(
            "{}",
            error
                .to_string()
                .lines()
                .last()
                .unwrap_or_default()
                .trim_start_matches("error: ")
        )
    })
}

struct Translator<'a> {
    rest: &'a str,
    output: String,
}

impl<'a> Translator<'a> {
    fn translate(mut self) -> Result<String> {
        let mut follows_repeat = false;
        while !self.rest.is_empty() {
            let repeat = self.parse_repetition()?;
            ensure!(
                !(std::mem::replace(&mut follows_repeat, repeat) && repeat),
                "a repetition is repeated"
            );
            if repeat {
                continue;
            }
            if self.consume_prefix(r"\Q") {
                let (text, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                self.rest = rest;
                text.chars().for_each(|literal| self.emit_literal(literal));
            } else if self.consume_prefix("[") {
                self.parse_class()?;
            } else if self.consume_prefix("(?") {
                self.parse_group()?;
            } else if let Some(assertion) = [r"\A", r"\z", r"\b", r"\B"]
                .into_iter()
                .find(|candidate| self.consume_prefix(candidate))
            {
                self.output += &format!("(?-u:{assertion})");
            } else if let Some(syntax) = [".", "^", "$", "|", "(", ")"]
                .into_iter()
                .find(|candidate| self.consume_prefix(candidate))
            {
                self.output += syntax;
            } else if !self.parse_named_class()? {
                let literal = self.parse_character()?;
                self.emit_literal(literal);
            }
        }
        Ok(self.output)
    }

    fn consume_prefix(&mut self, prefix: &str) -> bool {
        self.rest
            .strip_prefix(prefix)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn next_char(&mut self) -> Result<char> {
        let next = self
            .rest
            .chars()
            .next()
            .context("the pattern ends unexpectedly")?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn consume_until(&mut self, end: &str) -> Result<&'a str> {
        let (inside, rest) = self
            .rest
            .split_once(end)
            .with_context(|| format!("a {end} is missing"))?;
        self.rest = rest;
        Ok(inside)
    }

    fn emit_literal(&mut self, literal: char) {
        self.output += &format!(r"\x{{{:x}}}", u32::from(literal));
    }

    /// Parses a repetition operator. A brace that does not start a count is a literal.
    fn parse_repetition(&mut self) -> Result<bool> {
        let is_number = |text: &str| {
            !text.is_empty()
                && text.bytes().all(|byte| byte.is_ascii_digit())
                && (text == "0" || !text.starts_with('0'))
        };
        let counts = self
            .rest
            .strip_prefix('{')
            .and_then(|rest| Some(rest.split_once('}')?.0));
        let bounds = counts.map(|counts| counts.split_once(',').unwrap_or((counts, "")));
        let length = match (counts, bounds) {
            (Some(counts), Some((minimum, maximum)))
                if is_number(minimum) && (maximum.is_empty() || is_number(maximum)) =>
            {
                let is_in_range = |text: &str| {
                    text.is_empty() || text.parse::<u32>().is_ok_and(|count| count <= MAX_REPEAT)
                };
                ensure!(
                    is_in_range(minimum) && is_in_range(maximum),
                    "a count is over {MAX_REPEAT}"
                );
                counts.len() + 2
            }
            _ if self.rest.starts_with(['*', '+', '?']) => 1,
            _ => return Ok(false),
        };
        let (repeat, rest) = self
            .rest
            .split_at(length + usize::from(self.rest[length..].starts_with('?')));
        // The regex crate would parse "(" followed by "?" as the start of flags.
        ensure!(!self.output.ends_with('('), "there is nothing to repeat");
        self.output += repeat;
        self.rest = rest;
        Ok(true)
    }

    /// Parses the text after `(?`.
    fn parse_group(&mut self) -> Result<()> {
        if self.consume_prefix("P<") || self.consume_prefix("<") {
            let name = self.consume_until(">")?;
            let is_word = !name.is_empty()
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            ensure!(
                is_word,
                "(?<{name}> is not a named group, and RE2 cannot look behind"
            );
            self.output.push('(');
            return Ok(());
        }
        let end = self
            .rest
            .find(|c: char| !"imsU-".contains(c))
            .unwrap_or(self.rest.len());
        let (flags, rest) = self.rest.split_at(end);
        let (on, off) = flags.split_once('-').unwrap_or((flags, ""));
        ensure!(
            rest.starts_with([':', ')']) && !flags.ends_with('-') && !off.contains('-'),
            "RE2 has no (?{flags}{}",
            rest.chars().next().unwrap_or(' ')
        );
        // The regex crate accepts each flag at most once.
        let on = String::from_iter(
            "imsU"
                .chars()
                .filter(|flag| on.contains(*flag) && !off.contains(*flag)),
        );
        let off = String::from_iter("imsU".chars().filter(|flag| off.contains(*flag)));
        if !(flags.is_empty() && rest.starts_with(')')) {
            self.output += &format!(
                "(?{on}{}{off}{}",
                if off.is_empty() { "" } else { "-" },
                &rest[..1]
            );
        }
        self.rest = &rest[1..];
        Ok(())
    }

    /// Parses the text after `[`. Classes do not nest, and `&&`, `--` and `~~` are literal characters.
    fn parse_class(&mut self) -> Result<()> {
        let opening = if self.consume_prefix("^") { "[^" } else { "[" };
        self.output += opening;
        let mut is_first = true;
        while std::mem::take(&mut is_first) || !self.consume_prefix("]") {
            if self.rest.starts_with("[:") && self.rest[2..].contains(":]") {
                self.consume_prefix("[:");
                let name = self.consume_until(":]")?;
                let candidate =
                    "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
                ensure!(
                    candidate
                        .split(' ')
                        .any(|candidate| candidate == name.strip_prefix('^').unwrap_or(name)),
                    "there is no class [:{name}:]"
                );
                self.output += &format!("[:{name}:]");
            } else if !self.parse_named_class()? {
                let low = self.parse_character()?;
                self.emit_literal(low);
                if !self.rest.starts_with("-]") && self.consume_prefix("-") {
                    let high = self.parse_character()?;
                    self.output.push('-');
                    self.emit_literal(high);
                }
            }
        }
        self.output.push(']');
        Ok(())
    }

    /// Parses a Perl or Unicode class. `\d`, `\s` and `\w` match only ASCII.
    fn parse_named_class(&mut self) -> Result<bool> {
        let Some(letter) = self
            .rest
            .strip_prefix('\\')
            .and_then(|rest| rest.chars().next())
            .filter(|c| "dDsSwWpP".contains(*c))
        else {
            return Ok(false);
        };
        self.rest = &self.rest[2..];
        let mut is_negated = letter.is_ascii_uppercase();
        let members = match letter.to_ascii_lowercase() {
            'd' => "0-9".into(),
            's' => r"\t\n\f\r ".into(),
            'w' => "0-9A-Za-z_".into(),
            _ => {
                let name = if self.consume_prefix("{") {
                    self.consume_until("}")?.to_owned()
                } else {
                    self.next_char()?.to_string()
                };
                is_negated ^= name.starts_with('^');
                format!(r"\p{{{}}}", name.strip_prefix('^').unwrap_or(&name))
            }
        };
        self.output += &format!("[{}{members}]", if is_negated { "^" } else { "" });
        Ok(true)
    }

    fn parse_character(&mut self) -> Result<char> {
        if !self.consume_prefix(r"\") {
            return self.next_char();
        }
        let octal = self
            .rest
            .bytes()
            .take(3)
            .take_while(|byte| (b'0'..=b'7').contains(byte))
            .count();
        let (digits, radix) = if octal > 1 || self.rest.starts_with('0') {
            let (digits, rest) = self.rest.split_at(octal);
            self.rest = rest;
            (digits.to_owned(), 8)
        } else if self.consume_prefix("x{") {
            (self.consume_until("}")?.to_owned(), 16)
        } else if self.consume_prefix("x") {
            (String::from_iter([self.next_char()?, self.next_char()?]), 16)
        } else {
            return match self.next_char()? {
                punctuation if punctuation.is_ascii() && !punctuation.is_ascii_alphanumeric() => {
                    Ok(punctuation)
                }
                letter => match "afnrtv".find(letter) {
                    Some(index) => Ok(['\x07', '\x0c', '\n', '\r', '\t', '\x0b'][index]),
                    None => bail!(r"RE2 has no \{letter}"),
                },
            };
        };
        let code = u32::from_str_radix(&digits, radix)
            .ok()
            .filter(|_| !digits.starts_with('+'));
        code.and_then(char::from_u32)
            .with_context(|| format!("{digits} is not the code of a character"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn matches_like_re2() {
        for (pattern, matching, other) in [
            ("true", "untrue!", "True"),
            (r"^\d+$", "42", "٤٢"),
            (r"^\w$", "_", "é"),
            (r"^[\W]$", "é", "e"),
            (r"\s", "\t", "\u{b}\u{a0}"),
            (r"\bé", "aé", " é"),
            (r#"{"ok":true}"#, r#"{"ok":true}"#, "ok"),
            ("^a{,2}b{2}$", "a{,2}bb", "abb"),
            (r"^\Q1+1\E+$", "1+11", "111"),
            (r"^\Q(.", "(.", "(a"),
            ("^[[a&&~~]+$", "[&~a", "b"),
            ("^[]a-]+$", "]-a", "b"),
            (r"\<\101\x42\x{43}\0", "<ABC\0", "ABC"),
            (r"^\p{^Greek}\PL[[:upper:]]$", "a1B", "α1B"),
            ("(?ii)^(?P<1st>a)(?-i:b)(?)$", "Ab", "AB"),
        ] {
            let regex = compile(pattern).unwrap();
            assert!(regex.is_match(matching), "{pattern}");
            assert!(!regex.is_match(other), "{pattern}");
        }
    }

    #[test]
    fn rejects_what_re2_rejects() {
        for pattern in [
            "[",
            "(",
            "a**",
            "a{2}{3}",
            "a{1001}",
            "*",
            r"\1",
            r"\e",
            "\\",
            "(?x)a",
            "(?=a)",
            "(?<!a)b",
            "[b-a]",
            "[[:nope:]]",
            r"[\b]",
        ] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn never_panics_and_quoted_text_matches_itself(
            text in r"[-\\\[\](){}?*+^$|:<>,.PpQxé017a]{0,12}",
        ) {
            drop(compile(&text));
            let quoted = format!(r"^\Q{text}\E$");
            prop_assert!(compile(&quoted).unwrap().is_match(&text));
        }
    }
}
