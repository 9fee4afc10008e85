//! Enforces `imagePolicy` and the other constraints on the tools image.

use super::{build_spec::BuildSpec, dockerfile::find_base_images};
use crate::{
    config::{Config, Node, SourceKind, Target, ToolsImage, suggest_alternative},
    image,
};

impl ToolsImage {
    /// Returns the route to the machine that builds the image.
    pub(super) fn builder_route<'a>(&self, config: &'a Config, node: &'a Node) -> Option<&'a str> {
        match (config.nodes.get(&self.build_owner), self.build_owner.as_str()) {
            (Some(other), _) => Some(&other.route),
            (None, "node") => Some(&node.route),
            (None, "local") => Some("local"),
            _ => None,
        }
    }
}

/// Returns each violation with the `toolsImage` field that it concerns.
pub fn list_policy_violations(config: &Config, target: &Target, node: &Node) -> Vec<(&'static str, String)> {
    let policy = &config.image_policy;
    let tools = &target.tekton.tools_image;
    let mut violations = Vec::new();
    let mut require =
        |condition: bool, field, message: String| violations.extend((!condition).then_some((field, message)));
    let builders = ["buildah", "docker"];
    require(
        builders.contains(&&*tools.build_mode),
        "buildMode",
        format!(
            "{:?} is not a builder; {}",
            tools.build_mode,
            suggest_alternative(&tools.build_mode, builders)
        ),
    );
    let route = tools.builder_route(config, node);
    let owners = config.nodes.keys().map(String::as_str).chain(["node", "local"]);
    require(
        route.is_some(),
        "buildOwner",
        format!(
            "there is no node {}; {}",
            tools.build_owner,
            suggest_alternative(&tools.build_owner, owners)
        ),
    );
    let is_local = image::is_in_registry(&tools.output, &node.registry.endpoint);
    require(
        !is_local
            || !image::is_loopback(&node.registry.endpoint)
            || route.is_none_or(|route| route == node.route),
        "buildOwner",
        "only the node can reach its registry on a loopback address; write node".into(),
    );
    require(
        !is_local || policy.allow_node_local_registry_as_build_output,
        "output",
        "imagePolicy does not allow the node's registry as output; name an image in another".into(),
    );
    require(
        !tools.output.contains('@'),
        "output",
        "its digest is not known before it is built; write a tag".into(),
    );
    require(
        policy.required_source_kinds.contains(&tools.source_kind),
        "sourceKind",
        format!(
            "imagePolicy.requiredSourceKinds does not have {}; add it, or use another",
            tools.source_kind
        ),
    );
    let sources = [
        !tools.dockerfile.is_empty(),
        tools.dockerfile_inline.is_some(),
        !tools.compose_file.is_empty(),
    ];
    let has_single_source = sources.iter().filter(|is_set| **is_set).count() == 1
        && sources[2] == (tools.source_kind == SourceKind::Compose);
    require(
        has_single_source,
        "sourceKind",
        "set exactly one of dockerfile and dockerfileInline, or only composeFile for docker-compose".into(),
    );

    let field = tools.source_field();
    let build_spec = BuildSpec::read(config, tools);
    let network = build_spec
        .as_ref()
        .map_or(&tools.build_network, |build_spec| &build_spec.network);
    require(
        tools.build_mode != "buildah" || ["", "host"].contains(&network.as_str()),
        "buildNetwork",
        format!("buildah builds only on the host's network, not {network}; write host, or buildMode: docker"),
    );
    let bases =
        build_spec.and_then(|build_spec| find_base_images(&build_spec.dockerfile, &build_spec.arguments));
    let bases = bases.unwrap_or_else(|error| {
        require(!has_single_source, field, format!("{error:#}"));
        vec![]
    });
    for base in &bases {
        let Ok(parsed) = image::parse(base).map_err(|error| require(false, field, error.to_string())) else {
            continue;
        };
        require(
            !policy.require_reproducible_build_source
                || parsed.digest().is_some()
                || parsed.tag() != Some("latest"),
            field,
            format!(
                "imagePolicy requires a reproducible source, and {base} may change; pin it to a version or a digest"
            ),
        );
        if policy.forbid_private_or_node_local_images_as_inputs {
            let is_private = image::is_private(parsed.registry())
                || config
                    .nodes
                    .values()
                    .any(|node| node.registry.endpoint == parsed.registry());
            require(
                !is_private,
                field,
                format!("imagePolicy forbids {base}, which is private or on a node; build on a public image"),
            );
            let is_listed = tools
                .public_base_images
                .iter()
                .any(|listed| image::parse(listed).is_ok_and(|listed| listed == parsed));
            require(
                is_private || is_listed,
                "publicBaseImages",
                format!("the build also uses {base}; list it, if it is public"),
            );
        }
    }
    violations
}
