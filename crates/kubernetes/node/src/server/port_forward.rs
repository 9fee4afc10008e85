//! Implements the endpoint for `kubectl port-forward`. The guest agent opens each connection, so servers on
//! the guest's loopback interface are reachable.

use std::{io, sync::Arc};

use axum::{
    extract::{Path, Request, State},
    response::Response,
};
use brood_streams::serve_port_forward;

use super::{HttpError, find_vm_id};
use crate::{Node, tunnel};

pub async fn port_forward(
    State(node): State<Arc<Node>>,
    Path((namespace, pod)): Path<(String, String)>,
    request: Request,
) -> Result<Response, HttpError> {
    let id = find_vm_id(&node, &namespace, &pod).await?;
    Ok(serve_port_forward(request, move |port| {
        let node = node.clone();
        let id = id.clone();
        async move {
            async { tunnel::open(node.supervisor.connect(&id, port).await?).await }
                .await
                .map_err(|error| io::Error::other(format!("{error:#}")))
        }
    }))
}
