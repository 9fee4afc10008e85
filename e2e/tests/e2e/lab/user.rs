//! A simulated user who runs commands in a cluster's network namespace, with a temporary home directory.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use brood_e2e::{Cluster, create_scratch_dir, run_with_input};
use serde_json::Value;
use tempfile::TempDir;

/// Every secret in these tests contains this string, and no output may contain it.
pub const SECRET: &str = "s3same";

pub struct User {
    home: TempDir,
    network: String,
}

pub struct CommandResult {
    pub code: i32,
    pub report: Value,
    /// The concatenation of stdout and stderr.
    pub text: String,
}

impl CommandResult {
    #[track_caller]
    pub fn assert_contains(&self, fragments: &[&str]) -> &Self {
        assert!(
            fragments.iter().all(|fragment| self.text.contains(fragment)),
            "expected all of {fragments:?} in {}",
            self.text
        );
        self
    }

    /// Returns each finding that is not OK, formatted as `STATE SUBJECT`.
    pub fn changes(&self) -> Vec<String> {
        let changed = self.report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|finding| finding["state"] != "ok");
        changed
            .map(|finding| {
                format!(
                    "{} {}",
                    finding["state"].as_str().unwrap(),
                    finding["subject"].as_str().unwrap()
                )
            })
            .collect()
    }
}

/// Applies `changes`, whose keys are JSON pointers, to `config`. Missing parents are created.
pub fn with_changes(config: &Value, changes: &Value) -> Value {
    let mut config = config.clone();
    for (pointer, value) in changes.as_object().unwrap() {
        let target = pointer
            .split('/')
            .fold(&mut config, |target, key| match key.parse::<usize>() {
                Ok(index) => &mut target[index],
                Err(_) => &mut target[key],
            });
        *target = value.clone();
    }
    config
}

impl User {
    /// Creates a home directory with the SSH key pairs `id`, `deploy` and `host`.
    pub fn new(cluster: &Cluster) -> Self {
        let user = Self {
            home: create_scratch_dir().unwrap(),
            network: format!("--net=/proc/{}/ns/net", cluster.init_process().unwrap().0),
        };
        user.run_shell(
            "for key in id deploy host; do ssh-keygen -q -t ed25519 -N '' -f $key; done; echo elsewhere $(cat id.pub) >known_hosts",
        );
        user
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Adds the SSH alias `lab` for `address`, without trusting its host key.
    pub fn add_host(&self, username: &str, address: &str) {
        let settings = format!(
            "Host lab\nHostName {address}\nUser {username}\nIdentityFile id\nIdentitiesOnly yes\nIdentityAgent none\n\
             UserKnownHostsFile known_hosts\nGlobalKnownHostsFile none\nKexAlgorithms curve25519-sha256\n"
        );
        self.write("ssh_config", settings);
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command
            .arg(&self.network)
            .arg(program)
            .current_dir(self.home())
            .env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.home())
            .env("BROOD_SSH_CONFIG", "ssh_config");
        command
    }

    #[track_caller]
    pub fn run_shell(&self, script: &str) -> String {
        run_with_input(self.command("sh").args(["-ec", script]), b"").unwrap()
    }

    pub fn lab_command(&self, config: &Value, line: &str) -> Command {
        let file = format!(
            "{}.yaml",
            &brood_registry::digest(config.to_string().as_bytes())[7..15]
        );
        self.write(&file, format!("{config:#}"));
        let mut command = self.command(brood_e2e::brood_command().get_program());
        command
            .args(["lab", "--timeout=3m", "--config", &file])
            .args(line.split(' '));
        command
    }

    /// Runs `brood lab` with the space-separated arguments in `line`, and asserts that it exits with `code`.
    #[track_caller]
    pub fn run_lab(&self, config: &Value, line: &str, code: i32) -> CommandResult {
        let start = std::time::Instant::now();
        let exit_output = self.lab_command(config, line).output().unwrap();
        eprintln!("{:5.1?} brood lab {line}", start.elapsed());
        let text = String::from_utf8([&exit_output.stdout[..], &exit_output.stderr].concat()).unwrap();
        let result = CommandResult {
            code: exit_output.status.code().unwrap(),
            report: serde_json::from_slice(&exit_output.stdout).unwrap_or_default(),
            text,
        };
        assert_eq!(result.code, code, "brood lab {line}: {}", result.text);
        let key = self.read("deploy");
        // The second string is the base64 prefix of any OpenSSH private key, as a Secret would encode it.
        for secret in [SECRET, "LS0tLS1CRUdJTiBPUEVO", key.lines().nth(3).unwrap()] {
            assert!(
                !result.text.contains(secret),
                "brood lab {line} leaked a secret: {}",
                result.text
            );
        }
        result
    }
}
