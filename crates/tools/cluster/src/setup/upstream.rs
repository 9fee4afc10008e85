//! Downloads upstream releases and verifies them against their published checksums.

use std::{io, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use fs_err::{self as fs, os::unix::fs::OpenOptionsExt};

use crate::host;

pub const KUBERNETES_URL: &str = "https://dl.k8s.io/release/v1.34.3/bin/linux/amd64";
pub const ETCD_URL: &str = "https://github.com/etcd-io/etcd/releases/download/v3.5.21";
const ETCD_ARCHIVE: &str = "etcd-v3.5.21-linux-amd64.tar.gz";

pub const HELM_URL: &str = "https://get.helm.sh";
const HELM_ARCHIVE: &str = "helm-v4.2.0-linux-amd64.tar.gz";
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

pub fn download_kubernetes(release_url: &str, programs: &[&str], output_dir: &Path) -> Result<()> {
    programs.iter().try_for_each(|program| {
        let binary = download_verified(release_url, program, &format!("{program}.sha256"))?;
        write_program(&output_dir.join(program), binary.as_slice())
    })
}

pub fn download_etcd(release_url: &str, output_dir: &Path) -> Result<()> {
    unpack(
        &download_verified(release_url, ETCD_ARCHIVE, "SHA256SUMS")?,
        "etcd",
        output_dir,
    )
}

pub fn download_helm(release_url: &str, output_dir: &Path) -> Result<()> {
    unpack(
        &download_verified(release_url, HELM_ARCHIVE, &format!("{HELM_ARCHIVE}.sha256sum"))?,
        "helm",
        output_dir,
    )
}

fn unpack(archive: &[u8], program: &str, output_dir: &Path) -> Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let entry = entry?;
        if entry.path()?.ends_with(program) {
            return write_program(&output_dir.join(program), entry);
        }
    }
    bail!("the archive does not contain {program}")
}

/// Downloads and verifies `name`. The `checksums` file contains either a bare SHA-256 or lines of `SHA-256
/// NAME`.
fn download_verified(release_url: &str, name: &str, checksums: &str) -> Result<Vec<u8>> {
    let listing = String::from_utf8(download(&format!("{release_url}/{checksums}"))?)?;
    let published = listing.lines().find_map(|line| {
        let mut fields = line.split_whitespace();
        fields
            .next()
            .filter(|_| fields.next().is_none_or(|file| file == name))
    });
    let published = published.with_context(|| format!("{release_url}/{checksums} does not list {name}"))?;
    let data = download(&format!("{release_url}/{name}"))?;
    let actual = brood_registry::digest(&data);
    ensure!(
        actual == format!("sha256:{published}"),
        "{release_url}/{name} has the checksum {actual}, not the published {published}"
    );
    Ok(data)
}

fn download(url: &str) -> Result<Vec<u8>> {
    let client = reqwest::Client::builder()
        .connect_timeout(STALL_TIMEOUT)
        .read_timeout(STALL_TIMEOUT);
    let request = async {
        client
            .build()?
            .get(url)
            .send()
            .await?
            .error_for_status()?
            .bytes()
            .await
    };
    Ok(host::build_runtime()?
        .block_on(request)
        .with_context(|| format!("cannot download {url}"))?
        .into())
}

fn write_program(path: &Path, mut content: impl io::Read) -> Result<()> {
    io::copy(
        &mut content,
        &mut fs::OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o755)
            .open(path)?,
    )?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        thread,
    };

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    /// Serves each of `files` once, in order, and returns the server's URL.
    fn serve_release(files: [(&'static str, Vec<u8>); 2]) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for (name, body) in files {
                let (mut client, _) = listener.accept().unwrap();
                let lines = BufReader::new(&client).lines().map(Result::unwrap);
                let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                assert_eq!(request[0], format!("GET /{name} HTTP/1.1"));
                write!(
                    client,
                    "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                )
                .unwrap();
                client.write_all(&body).unwrap();
            }
        });
        url
    }

    fn sha256(data: &[u8]) -> String {
        brood_registry::digest(data).replace("sha256:", "")
    }

    #[test]
    fn binary_is_installed_only_if_its_checksum_matches() {
        let output_dir = tempfile::tempdir().unwrap();
        let fetch = |served: &[u8]| {
            let url = serve_release([
                ("kubectl.sha256", sha256(b"genuine").into()),
                ("kubectl", served.into()),
            ]);
            download_kubernetes(&url, &["kubectl"], output_dir.path())
        };
        assert!(
            fetch(b"damaged")
                .unwrap_err()
                .to_string()
                .contains("not the published")
        );
        assert!(!output_dir.path().join("kubectl").exists());
        fetch(b"genuine").unwrap();
        assert!(host::find_dir_containing(&["kubectl"], [output_dir.path().into()]).is_some());
    }

    #[test]
    fn etcd_is_extracted_from_archive() {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for name in ["release/etcdctl", "release/etcd"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(name.len() as u64);
            archive.append_data(&mut header, name, name.as_bytes()).unwrap();
        }
        let archive = archive.into_inner().unwrap().finish().unwrap();
        let sums = format!(
            "{}  other.zip\n{}  {ETCD_ARCHIVE}\n",
            sha256(b"other"),
            sha256(&archive)
        );
        let output_dir = tempfile::tempdir().unwrap();
        download_etcd(
            &serve_release([("SHA256SUMS", sums.into()), (ETCD_ARCHIVE, archive)]),
            output_dir.path(),
        )
        .unwrap();
        assert_eq!(fs::read(output_dir.path().join("etcd")).unwrap(), b"release/etcd");
    }
}
