//! Tests of the channel against a guest that sends arbitrary data.

use std::os::unix::net::UnixStream as Socket;

use brood_protocol::{Event, FLOW_CONTROL_WINDOW};
use proptest::{collection::vec, prelude::*, sample::Index, test_runner::RngSeed};

use super::*;

fn arbitrary_message() -> impl Strategy<Value = ToHost> {
    let data = prop_oneof![0..9usize, Just(MAX_DATA_SIZE)].prop_map(|length| vec![7; length]);
    let event = prop_oneof![
        9 => data.prop_map(Event::Stdout),
        2 => any::<usize>().prop_map(Event::Credit),
        1 => any::<i32>().prop_map(Event::Exited),
        1 => Just(Event::Connected),
    ];
    prop_oneof![
        20 => (0..3u32, event).prop_map(|(id, event)| ToHost::Session(id, event)),
        1 => any::<u32>().prop_map(|version| ToHost::Hello { version }),
        1 => Just(ToHost::Done),
        1 => Just(ToHost::Heartbeat),
        2 => ("(guestinfo.){0,1}[ab]", ".{0,9}").prop_map(|(key, value)| ToHost::Info(key, value)),
    ]
}

fn connect() -> (Channel, UnixStream) {
    let (host, guest) = Socket::pair().unwrap();
    guest.set_nonblocking(true).unwrap();
    (
        Channel::new(host, Some(2)).unwrap(),
        UnixStream::from_std(guest).unwrap(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn unread_session_buffers_at_most_one_window_and_terminates(
        messages in vec(arbitrary_message(), 0..90),
        corruptions in vec(any::<(Index, u8)>(), 0..3),
    ) {
        let mut bytes: Vec<u8> = messages.iter().flat_map(encode_any).chain([0]).collect();
        corruptions.into_iter().for_each(|(offset, byte)| *offset.get_mut(&mut bytes) = byte);
        let buffered_bytes = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let (channel, mut guest) = connect();
            let mut session = channel.connect(80).unwrap();
            let _ = guest.write_all(&bytes).await;
            drop(guest);
            channel.wait_closed().await;
            let mut buffered_bytes = 0;
            loop {
                match session.next().await {
                    Event::Stdout(data) | Event::Stderr(data) => buffered_bytes += data.len(),
                    Event::Exited(_) | Event::Failed(_) => return buffered_bytes,
                    Event::Connected | Event::Credit(_) => {}
                }
            }
        });
        prop_assert!(buffered_bytes <= FLOW_CONTROL_WINDOW);
    }
}

fn encode_any(message: &ToHost) -> Vec<u8> {
    brood_protocol::encode(message).unwrap()
}

#[tokio::test]
async fn flood_of_small_messages_is_throttled() {
    let (channel, mut guest) = connect();
    let start = Instant::now();
    let count = 2 * BYTES_PER_SECOND as usize / MESSAGE_COST;
    guest
        .write_all(&encode_any(&ToHost::Heartbeat).repeat(count))
        .await
        .unwrap();
    drop(guest);
    channel.wait_closed().await;
    assert!(start.elapsed() > Duration::from_millis(900));
}

#[tokio::test]
async fn request_fails_when_the_agent_exits() {
    let (channel, _guest) = connect();
    let (response, ()) = tokio::join!(biased; channel.freeze(), async { channel.reset_agent() });
    assert!(matches!(response, Err(Error::AgentExited)));
    assert_eq!(channel.agent(), None);
}

#[tokio::test]
async fn slow_resume_resends_the_time() {
    let (channel, mut guest) = connect();
    let mut decoder = Decoder::new(MAX_FRAME_TO_GUEST);
    let mut timestamps = Vec::new();
    let response = async {
        loop {
            decoder.buffer().push(guest.read_u8().await.unwrap());
            let Some(ToGuest::Resume { unix_nanos }) = decoder.next_message().unwrap() else {
                continue;
            };
            if timestamps.is_empty() {
                tokio::time::sleep(MAX_CLOCK_LAG).await;
            }
            timestamps.push(Duration::from_nanos(unix_nanos));
            guest.write_all(&encode_any(&ToHost::Done)).await.unwrap();
        }
    };
    tokio::select! { resumed = channel.resume() => resumed.unwrap(), () = response => {} }
    assert!(
        timestamps.len() > 1 && timestamps[1] >= timestamps[0] + MAX_CLOCK_LAG,
        "{timestamps:?}"
    );
}
