use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::{Instant, sleep};

use super::{Spdy, WebSocket, data_frame, is_rejected, serve};
use crate::frame::{Frame, STREAM_TYPE, StreamId};
use crate::limits::{CHUNK_BYTES, MAX_TUNNELS, MAX_WEBSOCKET_PORTS, QUEUE_FRAMES, STALL_TIMEOUT};
use crate::serve_port_forward;
use crate::websocket::V4;

/// This is more chunks than all the queues between a client and a target can hold.
const FLOOD_CHUNKS: usize = 4 * QUEUE_FRAMES;

/// Receives the target end of each dialled connection.
type Targets = UnboundedReceiver<DuplexStream>;

/// Starts a server on which only port 80 accepts connections.
fn start_server() -> (DuplexStream, Targets) {
    let (accepted, targets) = mpsc::unbounded_channel();
    let dial = move |port| {
        let (dialer_end, target_end) = tokio::io::duplex(CHUNK_BYTES);
        let response = (port == 80)
            .then(|| accepted.send(target_end))
            .map(|_| dialer_end);
        std::future::ready(response.ok_or_else(|| io::Error::other("refused")))
    };
    (serve(|request| serve_port_forward(request, dial)), targets)
}

async fn connect_spdy() -> (Spdy, Targets) {
    let (socket, targets) = start_server();
    (Spdy::connect(socket, "", "portforward.k8s.io").await, targets)
}

/// Opens error stream `errors` and data stream `errors + 2`, as kubectl does.
async fn open_forward(client: &mut Spdy, errors: StreamId, port: &str) {
    for (stream, kind) in [(errors, "error"), (errors + 2, "data")] {
        client
            .open(
                stream,
                &[
                    (STREAM_TYPE, kind),
                    ("port", port),
                    ("requestid", &errors.to_string()),
                ],
            )
            .await;
    }
    client.send(Frame::Finish(errors)).await;
}

async fn send_flood(client: &mut Spdy, stream: StreamId) {
    for _ in 0..FLOOD_CHUNKS {
        client.send(data_frame(stream, vec![0; CHUNK_BYTES])).await;
    }
}

async fn read_to_end(target: &mut DuplexStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    target.read_to_end(&mut bytes).await.unwrap();
    bytes
}

#[tokio::test(start_paused = true)]
async fn either_side_may_finish_first() {
    let (mut client, mut targets) = connect_spdy().await;
    open_forward(&mut client, 1, "80").await;
    let mut target = targets.recv().await.unwrap();
    client.send(data_frame(3, "question")).await;
    client.send(Frame::Finish(3)).await;
    assert_eq!(read_to_end(&mut target).await, b"question");
    target.write_all(b"answer").await.unwrap();
    drop(target);
    client
        .expect([data_frame(3, "answer"), Frame::Finish(3), Frame::Finish(1)])
        .await;

    open_forward(&mut client, 5, "80").await;
    let mut target = targets.recv().await.unwrap();
    target.shutdown().await.unwrap();
    client.expect([Frame::Finish(7), Frame::Finish(5)]).await;
    client.send(data_frame(7, "late")).await;
    client.send(Frame::Finish(7)).await;
    assert_eq!(read_to_end(&mut target).await, b"late");
}

#[tokio::test(start_paused = true)]
async fn dial_error_is_reported() {
    let (mut client, _) = connect_spdy().await;
    open_forward(&mut client, 1, "81").await;
    client
        .expect([data_frame(1, "refused"), Frame::Finish(3), Frame::Finish(1)])
        .await;
}

#[tokio::test(start_paused = true)]
async fn stalled_connection_is_reset_when_others_are_open() {
    let start = Instant::now();
    let (mut client, mut targets) = connect_spdy().await;
    open_forward(&mut client, 1, "80").await;
    open_forward(&mut client, 5, "80").await;
    let _stalled = targets.recv().await.unwrap();
    let mut responsive = targets.recv().await.unwrap();
    send_flood(&mut client, 3).await;
    client.send(data_frame(7, "!")).await;
    assert_eq!(responsive.read_u8().await.unwrap(), b'!');
    assert_eq!(start.elapsed(), STALL_TIMEOUT);
    client.expect([Frame::Reset(3), Frame::Finish(1)]).await;
}

#[tokio::test(start_paused = true)]
async fn single_stalled_connection_loses_no_data_on_disconnect() {
    let (mut client, mut targets) = connect_spdy().await;
    open_forward(&mut client, 1, "80").await;
    let mut target = targets.recv().await.unwrap();
    let reading = async {
        sleep(10 * STALL_TIMEOUT).await;
        read_to_end(&mut target).await
    };
    let ((), received) = tokio::join!(async move { send_flood(&mut client, 3).await }, reading);
    assert_eq!(received.len(), FLOOD_CHUNKS * CHUNK_BYTES);
}

#[tokio::test(start_paused = true)]
async fn connections_over_the_limit_are_rejected_until_one_is_reset() {
    let (mut client, mut targets) = connect_spdy().await;
    for errors in (1..).step_by(4).take(MAX_TUNNELS) {
        open_forward(&mut client, errors, "80").await;
    }
    client
        .send(Frame::open(9001, &[(STREAM_TYPE, "error"), ("port", "80")]))
        .await;
    client.expect([Frame::Reset(9001)]).await;

    client.send(Frame::Reset(3)).await;
    client.expect([Frame::Finish(1)]).await;
    assert!(targets.recv().await.unwrap().write_all(b"anyone?").await.is_err());
    open_forward(&mut client, 9003, "80").await;
}

#[tokio::test(start_paused = true)]
async fn websocket_channels_start_with_their_port_and_close_with_the_last() {
    let (socket, mut targets) = start_server();
    let mut client = WebSocket::connect(socket, "port=81,80", V4).await.unwrap();
    let mut target = targets.recv().await.unwrap();
    client.send("\x02?").await;
    assert_eq!(target.read_u8().await.unwrap(), b'?');
    target.write_all(b"!").await.unwrap();
    drop(target);
    let expected = [
        "\x00\x51\0",
        "\x01\x51\0",
        "\x02\x50\0",
        "\x03\x50\0",
        "\x01refused",
        "\x02!",
    ];
    assert_eq!(client.read_to_end().await, expected);
}

#[tokio::test(start_paused = true)]
async fn websocket_rejects_invalid_ports() {
    for query in [
        "",
        "port=0",
        "port=80,",
        "port=65536",
        &"port=80&".repeat(MAX_WEBSOCKET_PORTS + 1),
    ] {
        assert!(
            is_rejected(WebSocket::connect(start_server().0, query, V4).await),
            "{query}"
        );
    }
}
