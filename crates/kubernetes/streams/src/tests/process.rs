use std::time::Duration;

use futures::SinkExt;
use serde_json::{Value, json};
use tokio::io::DuplexStream;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::{Spdy, WebSocket, data_frame, is_rejected, send_upgrade_request, serve};
use crate::frame::{Frame, STREAM_TYPE};
use crate::limits::{CHUNK_BYTES, HEARTBEAT_INTERVAL, MAX_MESSAGE_BYTES, OPEN_TIMEOUT, QUEUE_FRAMES};
use crate::websocket::{V4, V4_BASE64, V5};
use crate::{ExitStatus, Input, Output, ProcessIo, ProcessOptions, TerminalSize, serve_process};

const STATUS: u32 = 1;
const STDIN: u32 = 3;
const STDOUT: u32 = 5;
const RESIZE: u32 = 7;
const TERMINAL: &str = "input=1&output=1&tty=1";
const SHORT_TIMEOUT: Duration = Duration::from_millis(1);

/// A fake process that the test controls.
struct Process {
    options: ProcessOptions,
    io: ProcessIo,
    end: oneshot::Sender<ExitStatus>,
}

fn start_server() -> (DuplexStream, oneshot::Receiver<Process>) {
    let (start, started) = oneshot::channel();
    let process = |options, io| async move {
        let (end, exit_status) = oneshot::channel();
        start.send(Process { options, io, end }).ok();
        exit_status.await.expect("the process crashes")
    };
    (serve(|request| serve_process(request, process)), started)
}

async fn connect_spdy() -> (Spdy, Process) {
    let (socket, process) = start_server();
    let mut client = Spdy::connect(socket, TERMINAL, V4).await;
    for (stream, name) in [
        (STATUS, "error"),
        (STDIN, "stdin"),
        (STDOUT, "stdout"),
        (RESIZE, "resize"),
    ] {
        client.open(stream, &[(STREAM_TYPE, name)]).await;
    }
    (client, process.await.unwrap())
}

async fn connect_websocket(query: &str, protocol: &str) -> (WebSocket, Process) {
    let (socket, process) = start_server();
    (
        WebSocket::connect(socket, query, protocol).await.unwrap(),
        process.await.unwrap(),
    )
}

fn parse_status(status: &[u8]) -> Value {
    serde_json::from_slice(status).unwrap()
}

#[tokio::test(start_paused = true)]
async fn spdy_session_completes_without_delay() {
    let start = Instant::now();
    let (mut client, Process { mut io, end, .. }) = connect_spdy().await;
    client.send(data_frame(STDIN, &b"\xff\0"[..])).await;
    client.send(data_frame(RESIZE, r#"{"Width":80,"He"#)).await;
    client.send(data_frame(RESIZE, "ight\":24}\nnonsense")).await;
    client.send(Frame::Finish(STDIN)).await;
    assert_eq!(io.input.recv().await, Some(Input::Stdin(b"\xff\0"[..].into())));
    assert_eq!(
        io.input.recv().await,
        Some(Input::Resize(TerminalSize {
            width: 80,
            height: 24
        }))
    );
    assert_eq!(io.input.recv().await, Some(Input::StdinClosed));

    client.send(Frame::Ping(7)).await;
    client.expect([Frame::Ping(7)]).await;
    client.send(Frame::open(9, &[(STREAM_TYPE, "stdout")])).await;
    client.expect([Frame::Reset(9)]).await;

    io.output.send(Output::Stdout("tail".into())).await.unwrap();
    end.send(ExitStatus::Exited(3)).unwrap();
    client.expect([data_frame(STDOUT, "tail")]).await;
    let Some(Frame::Data(STATUS, status)) = client.receive().await else {
        panic!("no status")
    };
    assert_eq!(parse_status(&status)["reason"], "NonZeroExitCode");
    assert_eq!(
        parse_status(&status)["details"]["causes"],
        json!([{ "reason": "ExitCode", "message": "3" }])
    );
    client
        .expect([STDIN, STDOUT, STATUS, RESIZE].map(Frame::Finish))
        .await;
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn websocket_session_completes_without_delay() {
    let start = Instant::now();
    let query = "command=echo&command=a+%26&input=1&output=1&error=1";
    let (mut client, Process { options, mut io, end }) = connect_websocket(query, V5).await;
    assert_eq!(options.command, ["echo", "a &"]);
    client.send("\0in").await;
    client.send(vec![255, 0]).await;
    assert_eq!(io.input.recv().await, Some(Input::Stdin("in".into())));
    assert_eq!(io.input.recv().await, Some(Input::StdinClosed));

    io.output.send(Output::Stdout("out".into())).await.unwrap();
    io.output.send(Output::Stderr("err".into())).await.unwrap();
    end.send(ExitStatus::Exited(0)).unwrap();
    let messages = client.read_to_end().await;
    assert_eq!(
        messages,
        [
            "\x01",
            "\x01out",
            "\x02err",
            "\x03{\"metadata\":{},\"status\":\"Success\"}"
        ]
    );
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn base64_channels_are_text() {
    let (mut client, Process { mut io, end, .. }) = connect_websocket(TERMINAL, V4_BASE64).await;
    client.send("0aGk=").await;
    assert_eq!(io.input.recv().await, Some(Input::Stdin("hi".into())));
    io.output.send(Output::Stdout("ho".into())).await.unwrap();
    end.send(ExitStatus::Exited(0)).unwrap();
    assert_eq!(client.read_to_end().await[..2], ["1", "1aG8="]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_reaches_the_client_as_a_failure() {
    let (client, process) = connect_websocket("output=1", V4).await;
    drop(process);
    let status = parse_status(&client.read_to_end().await[1][1..]);
    assert_eq!(status["status"], "Failure");
    assert!(
        status["message"]
            .as_str()
            .unwrap()
            .contains("the process crashes"),
        "{status}"
    );
}

#[tokio::test(start_paused = true)]
async fn output_backpressure_does_not_block_input() {
    let (
        mut client,
        Process {
            mut io,
            end: _running,
            ..
        },
    ) = connect_spdy().await;
    let mut sent = 0;
    while timeout(
        SHORT_TIMEOUT,
        io.output.send(Output::Stdout(vec![0; CHUNK_BYTES].into())),
    )
    .await
    .is_ok()
    {
        sent += 1;
        assert!(sent < 3 * QUEUE_FRAMES);
    }
    client.send(Frame::Ping(1)).await;
    client.send(data_frame(STDIN, "\x03")).await;
    assert_eq!(io.input.recv().await, Some(Input::Stdin("\x03".into())));
}

#[tokio::test(start_paused = true)]
async fn input_backpressure_does_not_hide_a_disconnect() {
    let (mut client, process) = connect_spdy().await;
    let mut sent = 0;
    while timeout(
        SHORT_TIMEOUT,
        client.0.send(data_frame(STDIN, vec![0; CHUNK_BYTES])),
    )
    .await
    .is_ok()
    {
        sent += 1;
        assert!(sent < 3 * QUEUE_FRAMES);
    }
    drop(client);
    assert!(
        timeout(HEARTBEAT_INTERVAL, process.io.output.closed())
            .await
            .is_ok()
    );
}

#[tokio::test(start_paused = true)]
async fn queued_input_is_delivered_after_disconnect() {
    let (
        mut client,
        Process {
            mut io,
            end: _running,
            ..
        },
    ) = connect_websocket(TERMINAL, V4).await;
    client.send("\0last").await;
    drop(client);
    io.output.closed().await;
    assert_eq!(io.input.recv().await, Some(Input::Stdin("last".into())));
    assert_eq!(io.input.recv().await, None);
}

#[tokio::test(start_paused = true)]
async fn final_output_reaches_a_client_that_is_still_sending() {
    let (mut client, Process { io, end, .. }) = connect_spdy().await;
    io.output.send(Output::Stdout("tail".into())).await.unwrap();
    end.send(ExitStatus::Exited(0)).unwrap();
    drop(io);
    for _ in 0..10 * QUEUE_FRAMES {
        client.send(data_frame(STDIN, vec![0; CHUNK_BYTES])).await;
    }
    client.expect([data_frame(STDOUT, "tail")]).await;
}

#[tokio::test(start_paused = true)]
async fn client_that_opens_no_streams_times_out() {
    let start = Instant::now();
    let (socket, process) = start_server();
    assert_eq!(Spdy::connect(socket, TERMINAL, V5).await.receive().await, None);
    assert_eq!(start.elapsed(), OPEN_TIMEOUT);
    assert!(process.await.is_err());
}

#[tokio::test(start_paused = true)]
async fn an_oversized_message_ends_the_connection() {
    let (
        mut client,
        Process {
            mut io,
            end: _running,
            ..
        },
    ) = connect_websocket(TERMINAL, V4).await;
    assert!(
        client
            .0
            .send(vec![0; MAX_MESSAGE_BYTES + 1].into())
            .await
            .is_err()
    );
    assert_eq!(io.input.recv().await, None);
}

#[tokio::test(start_paused = true)]
async fn invalid_requests_are_rejected() {
    for (query, upgrade, protocol) in [
        ("error=1&tty=1", "SPDY/3.1", V4),
        (TERMINAL, "h2c", V4),
        (TERMINAL, "SPDY/3.1", "channel.k8s.io"),
    ] {
        let head = send_upgrade_request(&mut start_server().0, query, upgrade, protocol).await;
        assert!(head.starts_with("HTTP/1.1 400"), "{head}");
    }
    assert!(is_rejected(
        WebSocket::connect(start_server().0, TERMINAL, "channel.k8s.io").await
    ));
}
