//! Implements the probes that contact the guest: TCP, HTTP and exec.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::body::Body;
use brood_api::probe::{Address, HttpGet, Probe, Scheme};
use brood_protocol::{Control, Event};
use brood_supervisor_api::ExecRequest;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::client::ConfigExt;
use tokio::io::{AsyncRead, AsyncWrite};

use super::{ProbeTarget, truncate_output};
use crate::tunnel;

const MAX_OUTPUT: usize = 4096;

/// Returns the name of the probe's action if it is an active one.
pub fn action_name(probe: &Probe) -> Option<&'static str> {
    let annotated = [
        ("tcpSocket", probe.tcp_socket.is_some()),
        ("httpGet", probe.http_get.is_some()),
        ("exec", probe.exec.is_some()),
    ];
    annotated
        .into_iter()
        .find_map(|(name, is_set)| is_set.then_some(name))
}

/// Runs one attempt and returns a description of the result.
pub async fn execute_probe(target: &ProbeTarget, probe: &Probe) -> Result<String> {
    match (&probe.tcp_socket, &probe.http_get) {
        (Some(address), _) => dial(target, address)
            .await
            .map(|(_, port)| format!("port {port} is open")),
        (_, Some(request)) => probe_http(target, request).await,
        _ => {
            probe_exec(
                target,
                probe
                    .exec
                    .clone()
                    .and_then(|exec| exec.command)
                    .unwrap_or_default(),
            )
            .await
        }
    }
}

fn host(address: &Address) -> Option<&str> {
    address.host.as_deref().filter(|host| !host.is_empty())
}

async fn dial(target: &ProbeTarget, address: &Address) -> Result<(impl tunnel::Tunnel + use<>, u16)> {
    let named = |name: &String| {
        target
            .ports
            .iter()
            .find(|port| port.name.as_ref() == Some(name))
            .map(|port| port.container_port)
    };
    let port = match &address.port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => named(name)
            .or(name.parse().ok())
            .with_context(|| format!("the VM's ports have none named {name:?}"))?,
    };
    let port = u16::try_from(port)?;
    let connect = async {
        tunnel::open(
            target
                .node
                .supervisor
                .dial(&target.id, host(address), port)
                .await?,
        )
        .await
    };
    Ok((
        connect
            .await
            .with_context(|| format!("port {port} of {}", host(address).unwrap_or("the VM")))?,
        port,
    ))
}

async fn probe_http(target: &ProbeTarget, action: &HttpGet) -> Result<String> {
    let (stream, port) = dial(target, &action.address).await?;
    let host = host(&action.address).unwrap_or(&target.address);
    let path = format!(
        "/{}",
        action.path.as_deref().unwrap_or_default().trim_start_matches('/')
    );
    let mut request = Request::get(&path);
    for header in &action.http_headers {
        request = request.header(&header.name, &header.value);
    }
    let mut request = request.body(Body::empty())?;
    for (name, value) in [
        (header::HOST, &*format!("{host}:{port}")),
        (header::USER_AGENT, "kube-probe/1.34"),
        (header::ACCEPT, "*/*"),
    ] {
        request.headers_mut().entry(name).or_insert(value.try_into()?);
    }
    let status = match action.scheme {
        Scheme::Http => send_request(stream, request).await?,
        Scheme::Https => {
            let mut insecure_config = kube::Config::new(format!("https://{host}").parse()?);
            insecure_config.accept_invalid_certs = true;
            insecure_config.root_cert = Some(vec![]);
            let tls = tokio_rustls::TlsConnector::from(Arc::new(insecure_config.rustls_client_config()?));
            send_request(tls.connect(host.to_owned().try_into()?, stream).await?, request).await?
        }
    };
    let message = format!("{path} answered {status}");
    ensure!((200..400).contains(&status), message);
    Ok(message)
}

async fn send_request(stream: impl AsyncRead + AsyncWrite + Unpin, request: Request<Body>) -> Result<u16> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // A closed connection fails the request, which reports the error.
    let drive_connection = async {
        let _ = connection.await;
        std::future::pending().await
    };
    tokio::select! { response = sender.send_request(request) => Ok(response?.status().as_u16()), never = drive_connection => never }
}

async fn probe_exec(target: &ProbeTarget, argv: Vec<String>) -> Result<String> {
    let (controls, mut events) = target
        .node
        .supervisor
        .exec(
            &target.id,
            ExecRequest {
                argv,
                stdin: false,
                tty: false,
                is_probe: true,
            },
        )
        .await?;
    let mut command = KillOnDrop(Some(controls));
    let mut output = Vec::new();
    loop {
        match events.next().await?.context("the VM has stopped")? {
            Event::Stdout(data) | Event::Stderr(data) => {
                output.extend(data.into_iter().take(MAX_OUTPUT - output.len()))
            }
            Event::Exited(code) => {
                command.0 = None;
                ensure!(
                    code == 0,
                    "the command exited with status {code}: {:?}",
                    truncate_output(String::from_utf8_lossy(&output).trim())
                );
                return Ok("the command succeeded".into());
            }
            Event::Failed(message) => bail!(truncate_output(&message).to_owned()),
            Event::Credit(_) | Event::Connected => {}
        }
    }
}

/// Kills a command that timed out, because each probe period would otherwise leak one process.
struct KillOnDrop(Option<brood_supervisor_api::Sender<Control>>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        if let Some(mut controls) = self.0.take() {
            tokio::spawn(async move { controls.send(&Control::Signal(nix::libc::SIGKILL)).await });
        }
    }
}
