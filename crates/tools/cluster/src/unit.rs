//! Renders and quotes systemd units for Brood's services.

pub const BINARY: &str = "/usr/local/bin/brood";

#[derive(Clone, Copy)]
pub enum Service {
    Operator,
    Supervisor,
    Node,
}

impl Service {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Operator => "brood-operator",
            Self::Supervisor => "brood-supervisor",
            Self::Node => "brood-node",
        }
    }

    pub fn path(self) -> String {
        format!("/etc/systemd/system/{}.service", self.name())
    }

    /// Renders a unit that is ordered after the unit `after`. `settings` contains extra lines for
    /// `[Service]`.
    pub fn render_unit(self, after: &str, settings: &str, options: &[impl AsRef<str>]) -> String {
        let (subcommand, extra_dependencies, service_settings): (&[&str], _, _) = match self {
            Self::Operator => (&["operator"], "", ""),
            // `KillMode=mixed` signals only the supervisor, which hibernates its VMs before it exits.
            Self::Supervisor => (
                &["supervisor", "run"],
                "",
                "Type=notify\nKillMode=mixed\nTimeoutStopSec=infinity\nDelegate=yes\n",
            ),
            Self::Node => (&["node"], " brood-supervisor.service", "Type=notify\n"),
        };
        let exec_start = render_command(
            [BINARY]
                .iter()
                .chain(subcommand)
                .copied()
                .chain(options.iter().map(AsRef::as_ref)),
        );
        // `User=` makes systemd set HOME, which is needed to find registry credentials.
        format!(
            "[Unit]\nWants=network-online.target\nAfter={after}{extra_dependencies}\n\n\
             [Service]\nUser=root\n{settings}ExecStart={exec_start}\nRestart=always\nRestartSec=2\n{service_settings}\n\
             [Install]\nWantedBy=multi-user.target\n"
        )
    }
}

/// Renders a command for `ExecStart=`, escaped so that systemd expands nothing in `args`.
pub fn render_command(args: impl IntoIterator<Item: AsRef<str>>) -> String {
    Vec::from_iter(args.into_iter().map(|arg| quote(arg.as_ref()).replace('$', "$$"))).join(" ")
}

pub fn render_environment(name: &str, value: &str) -> String {
    format!("Environment={}\n", quote(&format!("{name}={value}")))
}

pub fn render_environment_file(path: &str) -> String {
    format!("EnvironmentFile={}\n", path.replace('%', "%%"))
}

fn quote(arg: &str) -> String {
    if !arg.is_empty()
        && arg
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_/.=:,+".contains(c))
    {
        return arg.into();
    }
    let escapes = [
        ('\\', r"\\"),
        ('"', r#"\""#),
        ('\n', r"\n"),
        ('\r', r"\r"),
        ('%', "%%"),
    ];
    format!(
        "\"{}\"",
        escapes
            .iter()
            .fold(arg.to_owned(), |arg, (from, to)| arg.replace(*from, to))
    )
}
