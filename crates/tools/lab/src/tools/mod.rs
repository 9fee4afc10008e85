//! Builds the tools image, which the mirror and the Pipeline run in.

mod build_spec;
mod dockerfile;
mod policy;

use anyhow::{Context, Result};
pub use policy::list_policy_violations;

use self::build_spec::BuildSpec;
use crate::{
    Lab, Mode, Report, State,
    host::{Host, Job, Script},
    image,
    proxy::{has_loopback, inherit_proxy_variables},
    sha256, slugify,
};

pub const DEFAULT_DOCKERFILE: &str = include_str!("Dockerfile");
pub const DEFAULT_BASE: &str = "docker.io/library/debian:12-slim";

impl Lab {
    fn tools_job(&self) -> Result<Job<'_>> {
        let tools = &self.target.tekton.tools_image;
        let route = tools
            .builder_route(&self.config, &self.node)
            .context("the image has no builder")?;
        let dir = format!("{}/tools-image-{}", self.node.state_dir(), slugify(&tools.output));
        Ok(Job::new(
            Host {
                route,
                options: &self.options,
            },
            dir,
            "tools-image",
        ))
    }

    fn builds_on_node(&self) -> bool {
        self.target
            .tekton
            .tools_image
            .builder_route(&self.config, &self.node)
            == Some(&self.node.route)
    }

    /// Returns the tool that copies images on the node. `buildMode` applies only if the node is also the
    /// builder.
    pub(crate) fn copy_tool(&self) -> &str {
        if self.builds_on_node() {
            &self.target.tekton.tools_image.build_mode
        } else {
            "buildah"
        }
    }

    /// Returns a script prefix that defines the functions of `builder.sh`.
    pub(crate) fn builder_script(&self, builder: &str, proxy: &[(String, String)]) -> Script {
        let script = Script::new().export(proxy).set("builder", builder);
        let script = script
            .set("endpoint", &self.node.registry.endpoint)
            .set("store", format!("{}/buildah", self.node.state_dir()));
        script.append(include_str!("builder.sh"))
    }

    pub async fn get_tools_image_logs(&self, lines: u32) -> Result<Report> {
        self.tools_job()?.get_logs(lines).await
    }

    pub async fn reconcile_tools_image(&self, mode: Mode) -> Result<Report> {
        let tools = &self.target.tekton.tools_image;
        let job = self.tools_job()?;
        let build_spec = BuildSpec::read(&self.config, tools)?;
        let (archive, files) = build_spec.create_archive(&self.config)?;
        let options = build_options(&build_spec);
        let summary = format!(
            "# files: {}\n{}{}",
            &files[..19],
            String::from_iter(options.iter().map(|option| format!("# {option}\n"))),
            build_spec.dockerfile
        );
        let inputs = sha256(format!("{files}{summary}"));

        // An external registry may require authentication, so only the last build's status is checked for it.
        let url =
            Some(&tools.output).filter(|output| image::is_in_registry(output, &self.node.registry.endpoint));
        let url = url
            .map(|output| self.node.registry.manifest_url(output))
            .transpose()?;
        let probe = job
            .probe_script()
            .call(["fact", "summary", "cat", &format!("{}/summary", job.dir)]);
        let probe = url.iter().fold(probe, |probe, url| {
            probe.call(["fact", "digest", "digest_of", url])
        });
        let (facts, run) = job.observe(&probe, mode == Mode::Apply).await?;
        let reason = match facts.get("digest").map(str::trim) {
            _ if run.is_running => return Ok(Vec::from_iter(run.to_failure_finding(&tools.output)).into()),
            None if url.is_some() => "it is not in the registry",
            _ if !run.has_built(&inputs) => "it was not built from this source",
            Some(digest) if digest != run.result => "its tag now points to a different image",
            _ => return Ok(Report::single(&tools.output, State::Ok, &run.result)),
        };
        let state = State::for_change(facts.get("summary").is_some(), mode);
        if mode != Mode::Apply {
            let finding = crate::Finding::new(&tools.output, state, reason)
                .with_diff(facts.get("summary").unwrap_or_default(), &summary);
            return Ok(Vec::from_iter(
                [finding]
                    .into_iter()
                    .chain(run.to_failure_finding("the last build")),
            )
            .into());
        }

        let proxy = self.builder_proxy_variables().await?;
        let network =
            (build_spec.network.is_empty() && has_loopback(&proxy)).then(|| "--network=host".into());
        // buildah forwards proxy variables automatically. Docker gets only their names, which keeps the
        // values off the command line.
        let proxy_args = proxy
            .iter()
            .filter(|_| tools.build_mode == "docker")
            .map(|(name, _)| format!("--build-arg={name}"));
        let build = ["build".into(), tools.output.clone()]
            .into_iter()
            .chain(options)
            .chain(network)
            .chain(proxy_args);
        let mut script = self
            .builder_script(&tools.build_mode, &proxy)
            .append("ensure_builder");
        for base in dockerfile::find_base_images(&build_spec.dockerfile, &build_spec.arguments)? {
            script = script.call(["pull", &image::parse(&base)?.whole()]);
        }
        let script = script.call(build).call(["put", "summary", &summary]);
        let script = url.iter().fold(script, |script, url| {
            script.set("url", url).append(r#"digest_of "$url" >result"#)
        });
        job.host
            .upload(
                tokio::fs::File::from_std(archive),
                &format!("{}/source.tar", job.dir),
            )
            .await?;
        let run = job.run(&inputs, &script).await?;
        Ok(vec![
            run.to_failure_finding(&tools.output)
                .unwrap_or(crate::Finding::new(&tools.output, state, &run.result)),
        ]
        .into())
    }

    /// Returns the proxy variables of the machine that builds the image.
    async fn builder_proxy_variables(&self) -> Result<Vec<(String, String)>> {
        if self.builds_on_node() {
            return self.job_proxy_variables().await;
        }
        let registry = image::parse_host(&self.node.registry.endpoint);
        Ok(
            match self.config.nodes.get(&self.target.tekton.tools_image.build_owner) {
                Some(owner) => owner
                    .host_proxy(&self.config)?
                    .map_or(vec![], |proxy| proxy.with_no_proxy([registry]).variables()),
                None => inherit_proxy_variables(|name| std::env::var(name).ok(), registry),
            },
        )
    }
}

fn build_options(build_spec: &BuildSpec) -> Vec<String> {
    let mut options = vec![format!("--file=recipe/{}", build_spec.filename)];
    options.extend(
        build_spec
            .arguments
            .iter()
            .map(|(name, value)| format!("--build-arg={name}={value}")),
    );
    let optional_flags = [("network", &build_spec.network), ("target", &build_spec.stage)];
    let optional_flags = optional_flags.into_iter().filter(|(_, value)| !value.is_empty());
    options.extend(optional_flags.map(|(name, value)| format!("--{name}={value}")));
    options
}
