//! Reads and writes an OCI image layout directory.

use std::{
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use futures::{StreamExt, TryStreamExt, stream};
use oci_client::{
    client::linux_amd64_resolver,
    manifest::{OCI_IMAGE_MEDIA_TYPE, OciImageIndex, OciManifest},
};
use serde_json::{Value, json};

use crate::{Descriptor, Error, Hasher, Manifest, ProgressCallback, Repository, digest};

const PARALLEL_TRANSFERS: usize = 4;
const MAX_INDEX_DEPTH: usize = 4;

pub struct Layout(pub PathBuf);

/// A writer that computes the digest and length of the data passing through it.
struct HashingWriter<W>(W, Hasher, u64);

impl<W: Write> Write for HashingWriter<W> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let length = self.0.write(data)?;
        self.1.update(&data[..length]);
        self.2 += length as u64;
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Layout {
    /// Writes a single-layer image. `write_archive` produces the layer's tar archive.
    pub fn write(
        &self,
        command: &[&str],
        write_archive: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        fs_err::create_dir_all(self.0.join("blobs/sha256"))?;
        let temporary_file = self.0.join("layer");
        let file = HashingWriter(
            BufWriter::new(fs_err::File::create(&temporary_file)?),
            Hasher::default(),
            0,
        );
        let mut archive = HashingWriter(zstd::Encoder::new(file, 0)?, Hasher::default(), 0);
        write_archive(&mut archive)?;
        let HashingWriter(mut file, hasher, size) = archive.0.finish()?;
        file.flush()?;
        let layer = hasher.finish();
        fs_err::rename(temporary_file, self.get_blob_path(&layer)?)?;

        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": { "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"], "Cmd": command },
            "rootfs": { "type": "layers", "diff_ids": [archive.1.finish()] },
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": self.add_blob("application/vnd.oci.image.config.v1+json", config.to_string().as_bytes())?,
            "layers": [{ "mediaType": "application/vnd.oci.image.layer.v1.tar+zstd", "digest": layer, "size": size }],
        });
        self.set_manifest(manifest.to_string().as_bytes())
    }

    /// Writes a containerDisk. The file is owned by UID 107, under which KubeVirt runs QEMU.
    pub fn write_disk(&self, disk: &Path, on_progress: &ProgressCallback) -> io::Result<()> {
        let file = fs_err::File::open(disk)?;
        let mut header = tar::Header::new_gnu();
        header.set_size(file.metadata()?.len());
        header.set_mode(0o440);
        header.set_uid(107);
        header.set_gid(107);
        self.write(&[], |layer| {
            let mut archive = tar::Builder::new(layer);
            archive.append_data(&mut header, "disk/disk.img", ProgressReader(file, on_progress))?;
            archive.finish()
        })
    }

    /// Stores a blob, and returns its descriptor.
    pub fn add_blob(&self, media_type: &str, data: &[u8]) -> io::Result<Value> {
        let digest = digest(data);
        fs_err::create_dir_all(self.0.join("blobs/sha256"))?;
        fs_err::write(self.get_blob_path(&digest)?, data)?;
        Ok(json!({ "mediaType": media_type, "digest": digest, "size": data.len() }))
    }

    pub fn set_manifest(&self, manifest: &[u8]) -> io::Result<()> {
        let index =
            json!({ "schemaVersion": 2, "manifests": [self.add_blob(OCI_IMAGE_MEDIA_TYPE, manifest)?] });
        fs_err::write(self.0.join("index.json"), index.to_string())?;
        fs_err::write(self.0.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#)
    }

    /// Reads the only manifest, or the one for linux/amd64, in both parsed and raw form.
    pub fn read_manifest(&self) -> io::Result<(Manifest, Vec<u8>)> {
        let mut index: OciImageIndex = serde_json::from_slice(&fs_err::read(self.0.join("index.json"))?)?;
        for _ in 0..MAX_INDEX_DEPTH {
            let entry = match &index.manifests[..] {
                [only] => Some(only.digest.clone()),
                manifests => linux_amd64_resolver(manifests),
            };
            let Some(entry) = entry else { break };
            let raw = fs_err::read(self.get_blob_path(&entry)?)?;
            match serde_json::from_slice(&raw)? {
                OciManifest::Image(manifest) => return Ok((manifest, raw)),
                OciManifest::ImageIndex(inner) => index = inner,
            }
        }
        Err(io::Error::other(
            "the layout must hold one image, or one for linux/amd64",
        ))
    }

    pub fn get_blob_path(&self, digest: &str) -> io::Result<PathBuf> {
        let name = digest
            .strip_prefix("sha256:")
            .filter(|name| hex::decode(name).is_ok());
        let name = name.ok_or_else(|| io::Error::other(format!("{digest:?} is not a SHA-256 digest")))?;
        Ok(self.0.join("blobs/sha256").join(name))
    }

    /// Pushes the image, and returns its manifest digest.
    pub async fn push(
        &self,
        destination: &Repository,
        on_progress: &ProgressCallback,
    ) -> Result<String, Error> {
        let (manifest, raw) = self.read_manifest()?;
        for_each_blob(&manifest, async |blob| {
            destination
                .upload(blob, &self.get_blob_path(&blob.digest)?, on_progress)
                .await
        })
        .await?;
        destination.push_manifest(raw.into()).await
    }

    /// Pulls the image of `source`, whose manifest and digest the caller has already fetched.
    pub async fn pull(
        &self,
        source: &Repository,
        (manifest, digest): &(Manifest, String),
        on_progress: &ProgressCallback,
    ) -> Result<(), Error> {
        self.set_manifest(&source.fetch_raw_manifest(digest).await?)?;
        for_each_blob(manifest, async |blob| {
            source
                .download(blob, &self.get_blob_path(&blob.digest)?, on_progress)
                .await
        })
        .await
    }
}

/// Lists the image's blobs without duplicates, since a layer may occur twice.
pub fn list_blobs(manifest: &Manifest) -> Vec<&Descriptor> {
    let mut all = Vec::from_iter(manifest.layers.iter().chain([&manifest.config]));
    all.sort_by_key(|blob| &blob.digest);
    all.dedup_by_key(|blob| &blob.digest);
    all
}

/// Returns the total size of the image's blobs in bytes.
pub fn sum_blob_sizes(manifest: &Manifest) -> u64 {
    list_blobs(manifest)
        .iter()
        .fold(0, |sum, blob| sum.saturating_add(blob.size.unsigned_abs()))
}

async fn for_each_blob(
    manifest: &Manifest,
    transfer: impl AsyncFn(&Descriptor) -> Result<(), Error>,
) -> Result<(), Error> {
    stream::iter(list_blobs(manifest))
        .map(|blob| transfer(blob))
        .buffer_unordered(PARALLEL_TRANSFERS)
        .try_collect()
        .await
}

struct ProgressReader<'a, R>(R, &'a ProgressCallback);

impl<R: io::Read> io::Read for ProgressReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1(*length as u64))
    }
}
