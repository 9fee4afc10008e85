//! Adapts a connection that the supervisor opened into a byte stream.

use anyhow::{Result, bail};
use brood_protocol::{Control, Event, MAX_DATA_SIZE};
use brood_supervisor_api::{Receiver, Sender};
use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio_util::{io::InspectReader, sync::CancellationToken};

pub trait Tunnel: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Tunnel for T {}

pub async fn open((controls, mut events): (Sender<Control>, Receiver<Event>)) -> Result<impl Tunnel> {
    match events.next().await? {
        Some(Event::Connected) => {}
        Some(Event::Failed(message)) => bail!(message),
        _ => bail!("the guest did not respond"),
    }
    let (relay_end, caller_end) = tokio::io::duplex(4 * MAX_DATA_SIZE);
    // The other end of a duplex pipe cannot distinguish a drop from a half-close, so the drop is signalled
    // separately.
    let dropped = CancellationToken::new();
    let guard = dropped.clone().drop_guard();
    tokio::spawn(relay(relay_end, dropped, controls, events));
    Ok(InspectReader::new(caller_end, move |_: &[u8]| _ = &guard))
}

async fn relay(
    stream: DuplexStream,
    dropped: CancellationToken,
    mut controls: Sender<Control>,
    mut events: Receiver<Event>,
) -> Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let forward_input = async {
        loop {
            let mut data = Vec::with_capacity(MAX_DATA_SIZE);
            if reader.read_buf(&mut data).await? == 0 {
                return anyhow::Ok(controls.send(&Control::CloseInput).await?);
            }
            controls.send(&Control::Input(data)).await?;
        }
    };
    let forward_output = async {
        while let Some(Event::Stdout(data)) = events.next().await? {
            writer.write_all(&data).await?;
        }
        Ok(())
    };
    // The guest's response may still be in flight after the client has finished sending or its input has
    // failed.
    tokio::select! { sent = forward_output => sent, () = forward_input.then(|_| dropped.cancelled()) => Ok(()) }
}
