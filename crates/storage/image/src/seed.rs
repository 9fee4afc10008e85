//! The cloud-init seed volume, which supplies user data and installs the guest agent.

use brood_protocol::File;
use serde_json::json;

/// Installs the agent as a per-boot script. Those run last, so a template captures a completed boot, and they
/// work with any init system.
const VENDOR_DATA: &str = r#"#cloud-boothook
#!/bin/sh
scripts=/var/lib/cloud/scripts/per-boot
mkdir -p $scripts
cat >$scripts/brood-guest <<'EOF'
#!/bin/sh
seed=$(mktemp -d)
mkdir -p /usr/local/bin
mount -o ro LABEL={label} "$seed" && install -m 755 "$seed/brood-guest" /usr/local/bin/
umount "$seed"
rmdir "$seed"
setsid sh -c '{first}while :; do /usr/local/bin/brood-guest serve{options}; sleep 2; done' $PPID </dev/null >/var/log/brood-guest.log 2>&1 &
EOF
chmod +x $scripts/brood-guest
"#;

#[derive(Default)]
pub struct Seed {
    /// Selects the ConfigDrive data source instead of NoCloud.
    pub is_config_drive: bool,
    /// The instance ID and hostname, if cloud-init sets them instead of the agent.
    pub instance: Option<(String, String)>,
    pub user_data: Option<Vec<u8>>,
    pub network_data: Option<Vec<u8>>,
}

impl Seed {
    pub fn label(&self) -> &'static str {
        if self.is_config_drive {
            "config-2"
        } else {
            "cidata"
        }
    }

    pub fn build_files(&self) -> Vec<File> {
        let (wait_command, options) = match (&self.instance, &self.user_data) {
            (Some(_), _) => ("", " --keep-identity"),
            // User commands run after this script, and the template must be captured after they finish.
            (None, Some(_)) => ("/usr/local/bin/brood-guest outwait $0; ", ""),
            (None, None) => ("", ""),
        };
        let vendor = VENDOR_DATA
            .replace("{label}", self.label())
            .replace("{first}", wait_command)
            .replace("{options}", options);
        let id = self.instance.as_ref().map_or("brood", |(id, _)| id);
        let (names, keys, vendor) = if self.is_config_drive {
            let names = [
                "meta_data.json",
                "vendor_data.json",
                "user_data",
                "network_data.json",
            ];
            (
                names.map(|name| format!("openstack/latest/{name}")),
                ["uuid", "hostname"],
                json!({ "cloud-init": vendor }).to_string(),
            )
        } else {
            (
                ["meta-data", "vendor-data", "user-data", "network-config"].map(Into::into),
                ["instance-id", "local-hostname"],
                vendor,
            )
        };
        let mut meta = json!({ keys[0]: id });
        self.instance
            .iter()
            .for_each(|(_, hostname)| meta[keys[1]] = json!(hostname));
        let user = self.user_data.clone().unwrap_or(b"#cloud-config\n{}\n".into());
        let contents = [
            Some(meta.to_string().into()),
            Some(vendor.into()),
            Some(user),
            self.network_data.clone(),
        ];
        let files = names
            .into_iter()
            .zip(contents)
            .chain([("brood-guest".into(), Some(brood_vmm::AGENT_BINARY.into()))]);
        files
            .filter_map(|(path, content)| {
                Some(File {
                    path,
                    mode: 0o644,
                    content: content?,
                })
            })
            .collect()
    }
}
