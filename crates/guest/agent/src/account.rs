//! Resolves `USER[:GROUP]` from the image's passwd and group files, because a static binary cannot use NSS.

use anyhow::{Context, Result};

#[derive(Debug, PartialEq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// The supplementary groups.
    pub groups: Vec<u32>,
    pub home: String,
}

pub fn lookup_account(spec: &str) -> Result<Account> {
    // Either file may be missing from the image.
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    resolve_account(spec, &read("/etc/passwd"), &read("/etc/group"))
}

fn resolve_account(spec: &str, passwd: &str, group_file: &str) -> Result<Account> {
    let (user, group) = spec
        .split_once(':')
        .map_or((spec, None), |(user, group)| (user, Some(group)));
    let entry = parse_rows(passwd, 6).find(|row| row[0] == user || row[2] == user);
    let entry = entry.as_deref();
    let uid = entry.map_or(user, |row| row[2]).parse().ok();
    let uid = uid.with_context(|| format!("the image's /etc/passwd has no user {user:?}"))?;
    let gid = match group {
        Some(group) => parse_rows(group_file, 4)
            .find(|row| row[0] == group)
            .map_or(group, |row| row[2]),
        None => entry.map_or("0", |row| row[3]),
    };
    let gid = gid
        .parse()
        .ok()
        .with_context(|| format!("the image's /etc/group has no group {gid:?}"))?;
    let is_member =
        |row: &Vec<&str>| entry.is_some_and(|entry| row[3].split(',').any(|name| name == entry[0]));
    let supplementary_groups = parse_rows(group_file, 4)
        .filter(is_member)
        .filter_map(|row| row[2].parse().ok());
    Ok(Account {
        uid,
        gid,
        groups: supplementary_groups.collect(),
        home: entry.map_or("/", |row| row[5]).to_owned(),
    })
}

fn parse_rows(file: &str, columns: usize) -> impl Iterator<Item = Vec<&str>> {
    file.lines()
        .map(|line| line.split(':').collect::<Vec<_>>())
        .filter(move |row| row.len() >= columns)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PASSWD: &str = "root:x:0:0::/root:/bin/sh\nbroken\napp:x:1000:100::/home/app:/bin/sh\n";
    const GROUP: &str = "users:x:100:\naudio:x:29:other,app\n";

    #[test]
    fn names_and_numbers_resolve() {
        let app = Account {
            uid: 1000,
            gid: 100,
            groups: vec![29],
            home: "/home/app".into(),
        };
        assert_eq!(resolve_account("app", PASSWD, GROUP).unwrap(), app);
        assert_eq!(resolve_account("1000:users", PASSWD, GROUP).unwrap(), app);
        let unknown = Account {
            uid: 7,
            gid: 8,
            groups: vec![],
            home: "/".into(),
        };
        assert_eq!(resolve_account("7:8", "", "").unwrap(), unknown);
    }

    #[test]
    fn unknown_name_never_resolves_to_root() {
        assert!(
            resolve_account("nobody", PASSWD, GROUP)
                .unwrap_err()
                .to_string()
                .contains("no user \"nobody\"")
        );
        assert!(
            resolve_account("app:staff", PASSWD, GROUP)
                .unwrap_err()
                .to_string()
                .contains("no group \"staff\"")
        );
    }
}
