//! A client for the QEMU Machine Protocol, which sends one JSON message per line.

use brood_vmm::{Error, Result};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
};

const MAX_LINE: u64 = 1 << 20;

pub struct Qmp {
    stream: BufReader<UnixStream>,
    line: Vec<u8>,
    last_id: u64,
    /// The events received since the last command was sent.
    events: Vec<Value>,
}

impl Qmp {
    pub async fn connect(stream: std::os::unix::net::UnixStream) -> Result<Self> {
        stream.set_nonblocking(true)?;
        let stream = BufReader::new(UnixStream::from_std(stream)?);
        let mut qmp = Self {
            stream,
            line: Vec::new(),
            last_id: 0,
            events: Vec::new(),
        };
        qmp.receive().await?;
        qmp.execute("qmp_capabilities", json!({})).await?;
        Ok(qmp)
    }

    pub async fn execute(&mut self, command: &str, arguments: Value) -> Result<Value> {
        // The ID distinguishes this command's response from that of a cancelled command.
        self.last_id += 1;
        self.events.clear();
        let request = json!({ "execute": command, "arguments": arguments, "id": self.last_id });
        self.stream.write_all(request.to_string().as_bytes()).await?;
        loop {
            let mut message = self.receive().await?;
            if message["id"] == self.last_id {
                return match message["error"]["desc"].as_str() {
                    Some(message) => Err(Error::Control(format!("{command}: {message}"))),
                    None => Ok(message["return"].take()),
                };
            }
            if !self.events.contains(&message["event"]) && self.events.len() < 64 {
                self.events.push(message["event"].take());
            }
        }
    }

    /// Waits for the named event, unless it has already arrived since the last command.
    pub async fn wait_for_event(&mut self, name: &str) -> Result<()> {
        if !self.events.iter().any(|event| event == name) {
            while self.receive().await?["event"] != name {}
        }
        Ok(())
    }

    pub async fn receive(&mut self) -> Result<Value> {
        (&mut self.stream)
            .take(MAX_LINE)
            .read_until(b'\n', &mut self.line)
            .await?;
        let line = std::mem::take(&mut self.line);
        if line.is_empty() {
            return Err(Error::Io(std::io::ErrorKind::UnexpectedEof.into()));
        }
        serde_json::from_slice(&line).map_err(|error| Error::Control(error.to_string()))
    }
}
