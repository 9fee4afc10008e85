//! Implements the Kubernetes channel protocol over WebSocket. The first byte of a message identifies its
//! channel. The request determines which channels exist, so this transport opens them on the client's behalf.

use std::collections::HashSet;
use std::io;

use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::extract::{FromRequestParts, Request};
use axum::http::header;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{FutureExt, SinkExt, StreamExt, TryStreamExt, future, stream};

use crate::connection::{self, Frames, Rejection, Session, bad_request};
use crate::frame::{Frame, StreamId};
use crate::limits::MAX_MESSAGE_BYTES;

pub const V5: &str = "v5.channel.k8s.io";
pub const V4: &str = "v4.channel.k8s.io";
pub const V4_BASE64: &str = "v4.base64.channel.k8s.io";

/// In version 5, a message on this channel identifies another channel that the client has closed.
const FINISH_CHANNEL: u8 = 255;

/// The synthetic frames that replace SPDY's stream setup.
#[derive(Default)]
pub struct Channels {
    /// The session receives these frames before any frame from the client.
    pub opens: Vec<Frame>,
    /// The client receives these frames before any frame from the session.
    pub initial_frames: Vec<Frame>,
}

pub fn is_requested(request: &Request) -> bool {
    request
        .headers()
        .get(header::UPGRADE)
        .is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Upgrades to the first of `protocols` that the client offers, and runs `session` on the connection.
pub fn accept(
    request: Request,
    protocols: &[&'static str],
    channels: Channels,
    session: impl Session,
) -> Result<Response, Rejection> {
    let upgrade = WebSocketUpgrade::from_request_parts(&mut request.into_parts().0, &())
        .now_or_never()
        .ok_or_else(|| bad_request("the WebSocket handshake is incomplete"))?
        .map_err(|rejection| (rejection.status(), rejection.body_text()))?
        .protocols(protocols.iter().copied())
        .max_frame_size(MAX_MESSAGE_BYTES)
        .max_message_size(MAX_MESSAGE_BYTES);
    let Some(&protocol) = protocols
        .iter()
        .find(|&name| upgrade.selected_protocol().is_some_and(|p| p == name))
    else {
        return Err(bad_request(format!(
            "sec-websocket-protocol must offer one of {}",
            protocols.join(", ")
        )));
    };
    Ok(upgrade.on_upgrade(move |socket| serve(socket, protocol, channels, session)))
}

async fn serve(socket: WebSocket, protocol: &'static str, channels: Channels, session: impl Session) {
    let (sink, messages) = socket.split();
    let mut sink = sink.sink_map_err(io::Error::other);
    let mut unfinished: HashSet<StreamId> = (channels.opens.iter())
        .filter_map(|frame| {
            if let Frame::Open(stream, _) = frame {
                Some(*stream)
            } else {
                None
            }
        })
        .collect();

    let received = messages
        .map(move |message| decode(protocol, message.map_err(io::Error::other)?))
        .map_ok(|frames| stream::iter(frames).map(Ok))
        .try_flatten();
    let write = |frames: Frames| async move {
        // Clients detect the end of a channel only when the socket closes, so the socket closes with the last
        // channel.
        let mut messages = stream::iter(channels.initial_frames)
            .chain(frames)
            .take_while(move |frame| {
                if let Frame::Finish(stream) | Frame::Reset(stream) = frame {
                    unfinished.remove(stream);
                }
                future::ready(!unfinished.is_empty())
            })
            .filter_map(move |frame| future::ready(encode(protocol, frame).map(Ok)));
        sink.send_all(&mut messages).await?;
        sink.send(Message::Close(Some(CloseFrame {
            code: close_code::NORMAL,
            reason: "".into(),
        })))
        .await
    };
    connection::run(
        stream::iter(channels.opens).map(Ok).chain(received),
        write,
        session,
    )
    .await;
}

fn decode(protocol: &str, message: Message) -> io::Result<Vec<Frame>> {
    let mut data = match message {
        Message::Binary(_) | Message::Text(_) => message.into_data(),
        Message::Ping(_) | Message::Pong(_) | Message::Close(_) => Bytes::new(),
    };
    Ok(match (protocol, &data[..]) {
        (_, []) => Vec::new(),
        (V5, &[FINISH_CHANNEL, channel]) => vec![Frame::Finish(channel.into())],
        (V4_BASE64, [digit, text @ ..]) => {
            let data = BASE64_STANDARD.decode(text).map_err(io::Error::other)?;
            Frame::chunks(digit.wrapping_sub(b'0').into(), data.into()).collect()
        }
        (_, &[channel, ..]) => Frame::chunks(channel.into(), data.split_off(1)).collect(),
    })
}

fn encode(protocol: &str, frame: Frame) -> Option<Message> {
    match frame {
        Frame::Data(stream, data) if protocol == V4_BASE64 => {
            let digit = char::from_u32(u32::from('0') + stream)?;
            Some(Message::text(format!("{digit}{}", BASE64_STANDARD.encode(data))))
        }
        Frame::Data(stream, data) => Some(Message::binary(
            [&[u8::try_from(stream).ok()?], &data[..]].concat(),
        )),
        // A pong is sent because it needs no response. The Python client can respond to a ping in the middle
        // of another message.
        Frame::Ping(_) => Some(Message::Pong(Bytes::new())),
        Frame::Open(..) | Frame::Accept(_) | Frame::Finish(_) | Frame::Reset(_) => None,
    }
}
