//! Identifies a network's iptables rules in the output of `iptables-save`.

use std::{collections::BTreeSet, io::ErrorKind, net::Ipv4Addr};

use anyhow::Result;

use super::kernel::run_command;
use crate::{api::Artifacts, matches_any_glob};

pub const IPV4: [&str; 2] = ["iptables-nft", "iptables-legacy"];
pub const IPV6: [&str; 2] = ["ip6tables-nft", "ip6tables-legacy"];

/// A command and its standard input.
pub type RestoreCommand = (Vec<String>, String);

/// Calls `script` with the saved rules of `program`. Returns `None` if the resulting script is empty.
pub fn build_restore_command(
    program: &str,
    script: impl FnOnce(&str) -> String,
) -> Result<Option<RestoreCommand>> {
    let is_missing = |error: &std::io::Error| error.kind() == ErrorKind::NotFound;
    let saved = match run_command(&[&format!("{program}-save")], "") {
        // If the program is not installed, this host has no rules of its type.
        Err(error) if error.downcast_ref().is_some_and(is_missing) => return Ok(None),
        saved => saved?,
    };
    let restore = vec![format!("{program}-restore"), "--noflush".into(), "--wait".into()];
    Ok(Some((restore, script(&saved))).filter(|(_, script)| !script.is_empty()))
}

struct Rule<'a> {
    /// The rule text after `-A `.
    text: &'a str,
    chain: String,
    target: Option<String>,
    comment: Option<String>,
    /// The DNAT destination address.
    forwards_to: Option<Ipv4Addr>,
}

impl<'a> Rule<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let text = line.strip_prefix("-A ")?;
        let args = shlex::split(text)?;
        let after = |flags: &[&str]| {
            args.windows(2)
                .rfind(|pair| flags.contains(&&*pair[0]))
                .map(|pair| pair[1].clone())
        };
        Some(Self {
            text,
            chain: args.first()?.clone(),
            target: after(&["-j", "-g"]),
            comment: after(&["--comment"]),
            forwards_to: after(&["--to-destination"]).and_then(|to| to.split(':').next()?.parse().ok()),
        })
    }
}

/// The reference CNI plugins create one chain for each pod, named after a hash.
fn is_pod_chain(chain: &str) -> bool {
    let hash = chain.strip_prefix("CNI-DN-").or(chain.strip_prefix("CNI-"));
    hash.is_some_and(|hash| hash.len() > 16 && hash.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// Returns the input for `iptables-restore --noflush` that removes the network's rules, or an empty string if
/// there are none.
pub fn build_removal_script(saved: &str, artifacts: &Artifacts, networks: &[&str]) -> String {
    let mut comments = artifacts.iptables_comments.clone();
    comments.extend(networks.iter().map(|name| format!("*name: \"{name}\" id: *")));
    let mut script = String::new();
    for table in format!("\n{saved}").split("\n*").skip(1) {
        let rules = Vec::from_iter(table.lines().filter_map(Rule::parse));
        let is_marked = |rule: &Rule<'_>| {
            rule.comment
                .as_ref()
                .is_some_and(|comment| matches_any_glob(&comments, comment))
        };
        // A built-in chain has a policy where a user-defined chain has a dash.
        let declared = table
            .lines()
            .filter_map(|line| Some(line.strip_prefix(':')?.split_once(" - ")?.0));
        let mut chains: BTreeSet<_> = declared
            .filter(|chain| matches_any_glob(&artifacts.iptables_chains, chain))
            .collect();
        let targets = rules
            .iter()
            .filter(|rule| is_marked(rule))
            .filter_map(|rule| rule.target.as_deref());
        chains.extend(targets.filter(|chain| is_pod_chain(chain)));
        let outside = rules.iter().filter(|rule| !chains.contains(&*rule.chain));
        let to_delete = outside.filter(|rule| {
            is_marked(rule) || rule.target.as_deref().is_some_and(|chain| chains.contains(chain))
        });
        let mut commands = String::from_iter(to_delete.map(|rule| format!("-D {}\n", rule.text)));
        commands.extend(
            ["-F", "-X"]
                .iter()
                .flat_map(|verb| chains.iter().map(move |chain| format!("{verb} {chain}\n"))),
        );
        if !commands.is_empty() {
            script += &format!(
                "*{}\n{commands}COMMIT\n",
                table.lines().next().unwrap_or_default()
            );
        }
    }
    script
}

/// Returns the script that removes the host port rules of deleted pods. A runtime tears down a pod with the
/// current configuration, so after a switch portmap misses its own rules, which take precedence over those of
/// the replacement pod.
pub fn build_stale_host_port_script(saved: &str, is_deleted: impl Fn(Ipv4Addr) -> bool) -> String {
    let rules = saved.lines().filter_map(Rule::parse);
    let stale = rules.filter(|rule| is_pod_chain(&rule.chain) && rule.forwards_to.is_some_and(&is_deleted));
    build_removal_script(
        saved,
        &Artifacts {
            iptables_chains: stale.map(|rule| rule.chain).collect(),
            ..Artifacts::default()
        },
        &[],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_only_the_rules_of_the_network() {
        let saved = r#"# Generated
*filter
:FORWARD ACCEPT [0:0]
-A FORWARD -m comment --comment "not -j OLD-FWD" -j ACCEPT
COMMIT
*nat
:POSTROUTING ACCEPT [0:0]
:OLD-NAT - [0:0]
:CNI-0123456789abcdef01234567 - [0:0]
:CNI-HOSTPORT-MASQ - [0:0]
-A POSTROUTING -j OLD-NAT
-A POSTROUTING -m comment --comment "old masq" -j MASQUERADE
-A POSTROUTING -m comment --comment "name: \"net\" id: \"1\"" -j CNI-0123456789abcdef01234567
-A POSTROUTING -m comment --comment "name: \"net2\" id: \"1\"" -j ACCEPT
-A POSTROUTING -j CNI-HOSTPORT-MASQ
-A OLD-NAT -j RETURN
COMMIT
"#;
        let artifacts = Artifacts {
            iptables_chains: vec!["OLD-*".into(), "POST*".into()],
            iptables_comments: vec!["old *".into()],
            ..Artifacts::default()
        };
        let expected = r#"*nat
-D POSTROUTING -j OLD-NAT
-D POSTROUTING -m comment --comment "old masq" -j MASQUERADE
-D POSTROUTING -m comment --comment "name: \"net\" id: \"1\"" -j CNI-0123456789abcdef01234567
-F CNI-0123456789abcdef01234567
-F OLD-NAT
-X CNI-0123456789abcdef01234567
-X OLD-NAT
COMMIT
"#;
        assert_eq!(build_removal_script(saved, &artifacts, &["net"]), expected);
        assert_eq!(build_removal_script(saved, &Artifacts::default(), &["other"]), "");
    }

    #[test]
    fn removes_a_host_port_only_after_its_pod_is_deleted() {
        let [removed, retained] = ["a", "b"].map(|digit| format!("CNI-DN-{}", digit.repeat(21)));
        let saved = format!(
            "*nat\n:{removed} - [0:0]\n:{retained} - [0:0]\n-A CNI-HOSTPORT-DNAT -j {removed}\n-A CNI-HOSTPORT-DNAT -j {retained}\n\
             -A {removed} -j DNAT --to-destination 10.1.0.2:80\n-A {retained} -j DNAT --to-destination 10.1.0.3:80\n\
             -A KUBE-SEP-X -j DNAT --to-destination 10.1.0.2:80\nCOMMIT\n"
        );
        assert_eq!(
            build_stale_host_port_script(&saved, |address| address.octets()[3] == 2),
            format!("*nat\n-D CNI-HOSTPORT-DNAT -j {removed}\n-F {removed}\n-X {removed}\nCOMMIT\n")
        );
    }
}
