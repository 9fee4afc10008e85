//! The test workload for guests. It serves one single-line request per connection on port 7000.
//!
//! | Request | Effect | Response |
//! |---|---|---|
//! | `ping` | | the hostname |
//! | `fill MIB` | allocates that much incompressible memory | `ok` |
//! | `change MIB` | rewrites that much of it, in scattered pages | `ok` |
//! | `churn` | starts a thread that keeps writing to other memory and to the disk | `ok` |
//! | `check` | verifies all that the thread has written | a checksum of the filled memory |
//! | `count [N]` | verifies a counter that is in memory and on disk, and sets it | see `counter.rs` |
//! | `serve [ADDRESS]` | exchanges a counter with another worker, which listens if it has no address | `ok` |
//! | `exchange` | waits for a few more messages, and verifies all so far | the message count |
//! | `writes` | | the write count of the thread |

mod counter;
mod exchange;

use std::{
    fs::File,
    io::{BufRead, BufReader, Error, Result, Write},
    net::{Ipv4Addr, TcpListener},
    os::unix::fs::{FileExt, OpenOptionsExt},
    sync::{Arc, Mutex},
};

const WORDS: usize = 512;
const PAGES_PER_MIB: usize = 256;
const CHURNED_PAGES: usize = 1024;
/// Bypasses the guest's page cache, so that reads verify the disk.
const O_DIRECT: i32 = 0o40000;

#[derive(Clone)]
#[repr(align(4096))]
struct Page([u64; WORDS]);

#[derive(Clone)]
#[repr(align(4096))]
struct Block([u8; WORDS * 8]);

fn mix(value: u64) -> u64 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb)
}

fn generate_page(seed: u64) -> Page {
    let base = mix(seed);
    Page(std::array::from_fn(|arg| mix(base.wrapping_add(arg as u64))))
}

fn to_block(page: &Page) -> Block {
    let mut block = Block([0; WORDS * 8]);
    block
        .0
        .chunks_exact_mut(8)
        .zip(page.0)
        .for_each(|(bytes, arg)| bytes.copy_from_slice(&arg.to_le_bytes()));
    block
}

/// The content of each page, in memory and on disk, is derived from the sequence number of its last write.
struct Churn {
    last_write: Vec<u64>,
    memory: Vec<Block>,
    disk: File,
    writes: u64,
}

impl Churn {
    fn write(&mut self) -> Result<()> {
        let index = self.last_write.iter().position(|write| *write == 0);
        self.writes += 1;
        let index =
            index.unwrap_or(usize::from(u16::try_from(mix(self.writes) >> 48).unwrap_or(0)) % CHURNED_PAGES);
        let written = to_block(&generate_page(self.writes));
        let offset = index as u64 * 4096;
        self.last_write[index] = self.writes;
        self.disk.write_all_at(&written.0, offset)?;
        // Some pages are written by the vCPU and the others by disk DMA, to cover both kinds of dirty page.
        if index % 4 == 0 {
            self.memory[index] = written;
            return Ok(());
        }
        self.disk.read_exact_at(&mut self.memory[index].0, offset)
    }

    fn check(&self) -> Result<()> {
        let mut stored = Block([0; WORDS * 8]);
        for (index, write) in self
            .last_write
            .iter()
            .enumerate()
            .filter(|(_, write)| **write != 0)
        {
            self.disk.read_exact_at(&mut stored.0, index as u64 * 4096)?;
            if [self.memory[index].0, stored.0] != [to_block(&generate_page(*write)).0; 2] {
                return Err(Error::other(format!("page {index} does not match write {write}")));
            }
        }
        Ok(())
    }
}

struct Worker {
    memory: Vec<Page>,
    seed: u64,
    position: usize,
    churn: Option<Arc<Mutex<Churn>>>,
    counter: counter::Counter,
    exchange: exchange::Exchange,
}

impl Worker {
    fn handle_request(&mut self, request: &str) -> Result<String> {
        let (verb, amount) = request.split_once(' ').unwrap_or((request, "0"));
        match verb {
            "count" => return self.counter.update(amount.parse().map_err(Error::other)?),
            "serve" => return self.exchange.serve(amount.parse().ok()).map(|()| "ok".into()),
            "exchange" => return self.exchange.wait_for_progress().map(|count| count.to_string()),
            _ => {}
        }
        let pages = amount.parse::<usize>().map_err(Error::other)? * PAGES_PER_MIB;
        let churn = self.churn.as_ref().and_then(|churn| churn.lock().ok());
        match verb {
            "ping" => return std::fs::read_to_string("/proc/sys/kernel/hostname"),
            "writes" => return Ok(churn.map_or(0, |churn| churn.writes).to_string()),
            "check" => {
                churn.map_or(Ok(()), |churn| churn.check())?;
                return Ok(self
                    .memory
                    .iter()
                    .flat_map(|page| &page.0)
                    .fold(0, |sum, arg| mix(sum ^ arg))
                    .to_string());
            }
            _ => drop(churn),
        }
        // Reseeding prevents forks from writing identical data, which the store would deduplicate.
        self.seed ^= mix(std::time::UNIX_EPOCH
            .elapsed()
            .map_err(Error::other)?
            .subsec_nanos()
            .into());
        match verb {
            "fill" => {
                self.memory = (0..pages as u64)
                    .map(|index| generate_page(self.seed ^ index << 32))
                    .collect()
            }
            "change" => (0..pages).for_each(|_| {
                // A prime stride visits every page before it repeats one.
                self.seed = self.seed.wrapping_add(1);
                self.position = (self.position + 7919) % self.memory.len();
                self.memory[self.position] = generate_page(self.seed);
            }),
            "churn" => self.start_churn()?,
            _ => return Err(Error::other("unknown request")),
        }
        Ok("ok".into())
    }

    fn start_churn(&mut self) -> Result<()> {
        let disk = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .custom_flags(O_DIRECT)
            .open("/churn")?;
        let churn = Churn {
            last_write: vec![0; CHURNED_PAGES],
            memory: vec![to_block(&generate_page(0)); CHURNED_PAGES],
            disk,
            writes: 0,
        };
        let churn = self.churn.insert(Arc::new(Mutex::new(churn))).clone();
        std::thread::spawn(move || {
            while churn.lock().is_ok_and(|mut churn| churn.write().is_ok()) {
                std::thread::yield_now();
            }
            std::process::abort();
        });
        Ok(())
    }
}

fn main() -> Result<()> {
    // As a pod sandbox it must not listen, because two pods on the host network would conflict on the port.
    while std::env::args().next().as_deref() == Some("/pause") {
        std::thread::park();
    }
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 7000))?;
    println!("listening");
    let seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
    let mut worker = Worker {
        memory: Vec::new(),
        seed,
        position: 0,
        churn: None,
        counter: counter::Counter::new(seed),
        exchange: Default::default(),
    };
    for mut stream in listener.incoming().flatten() {
        let mut request = String::new();
        let response = BufReader::new(&stream)
            .read_line(&mut request)
            .and_then(|_| worker.handle_request(request.trim()));
        let _ = stream.write_all(
            response
                .unwrap_or_else(|error| format!("error: {error}"))
                .as_bytes(),
        );
    }
    Ok(())
}
