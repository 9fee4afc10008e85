//! A TCP proxy from a loopback port on the host to the API server in the hub namespace.

use std::{io, net::Ipv4Addr};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpStream};

use super::retry_until_ok;
use crate::plan::API_SERVER;

const BUFFER_SIZE: usize = 256 << 10;

/// Listens on `port`, or on an ephemeral port if it is in use. The socket stays in the caller's network
/// namespace.
pub fn listen(port: u16) -> Result<std::net::TcpListener> {
    let candidates = [port, 0].map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let listener = std::net::TcpListener::bind(&candidates[..]).context("cannot listen on 127.0.0.1")?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub async fn serve(listener: TcpListener) {
    loop {
        let (client, _) = retry_until_ok(|| listener.accept()).await;
        tokio::spawn(proxy_connection(client));
    }
}

async fn proxy_connection(mut client: TcpStream) -> io::Result<()> {
    let mut server = TcpStream::connect(API_SERVER).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_SIZE, BUFFER_SIZE)
        .await
        .map(drop)
}
