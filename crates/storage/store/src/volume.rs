//! The immutable content of a guest's memory or disk.

use std::{ops::Range, sync::Arc};

use parking_lot::{Mutex, RwLock};

use crate::{
    Error, MemoryLayer, PAGE, Result, Store, WINDOW,
    layer::{Layer, Pages, split_into_windows},
    map::PageMap,
};

pub struct Volume {
    pub(crate) store: Arc<Store>,
    size: u64,
    representation: RwLock<Representation>,
    sealing: Mutex<()>,
}

#[derive(Clone)]
enum Representation {
    /// This form is readable immediately, so a fork does not wait for hashing, compression or disk I/O.
    Layered {
        layer: Arc<dyn Layer>,
        base: Arc<Volume>,
    },
    Sealed(Arc<PageMap>),
}

impl Volume {
    pub fn zeros(store: &Arc<Store>, size: u64) -> Arc<Self> {
        Self::from_page_map(store, size, PageMap::default())
    }

    /// Creates a volume from `content`, padded with zeros to a page boundary.
    pub fn from_bytes(store: &Arc<Store>, content: &[u8]) -> Result<Arc<Self>> {
        let full_range = 0..content.len().next_multiple_of(PAGE) as u64;
        let mut layer = MemoryLayer::default();
        layer.add(std::slice::from_ref(&full_range), |ranges, buffer| {
            let start = usize::try_from(ranges[0].start).map_err(std::io::Error::other)?;
            let part = &content[start..content.len().min(start + buffer.len())];
            buffer[..part.len()].copy_from_slice(part);
            Ok(())
        })?;
        Ok(Self::zeros(store, full_range.end).with_layer(layer))
    }

    /// Returns this volume extended with zeros to `size`.
    pub fn grow_to(&self, size: u64) -> Result<Arc<Self>> {
        Ok(Self::register(
            &self.store,
            size.max(self.size),
            Representation::Sealed(self.seal()?),
        ))
    }

    pub(crate) fn from_page_map(store: &Arc<Store>, size: u64, map: PageMap) -> Arc<Self> {
        Self::register(store, size, Representation::Sealed(Arc::new(map)))
    }

    /// Returns this volume overlaid with the pages of `layer`.
    pub fn with_layer(self: &Arc<Self>, layer: impl Layer + 'static) -> Arc<Self> {
        Self::register(
            &self.store,
            self.size,
            Representation::Layered {
                layer: Arc::new(layer),
                base: self.clone(),
            },
        )
    }

    fn register(store: &Arc<Store>, size: u64, representation: Representation) -> Arc<Self> {
        let volume = Arc::new(Self {
            store: store.clone(),
            size,
            representation: representation.into(),
            sealing: Mutex::default(),
        });
        store.volumes.lock().push(Arc::downgrade(&volume));
        volume
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Reads `length` bytes, or fewer at the end of the volume.
    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        self.read_with_overlay(None, offset, length)
    }

    pub(crate) fn read_with_overlay(
        &self,
        overlay: Option<&dyn Layer>,
        offset: u64,
        length: usize,
    ) -> Result<Vec<u8>> {
        let bytes = offset.min(self.size)..offset.saturating_add(length as u64).min(self.size);
        let parts: Vec<_> = split_into_windows(bytes).collect();
        let mut data = vec![0; parts.len() * WINDOW];
        let mut missing = Vec::new();
        for ((window, bytes), out) in parts.iter().zip(data.chunks_exact_mut(WINDOW)) {
            match self.read_window(overlay, *window, Pages::from_byte_range(bytes), out) {
                Err(Error::Missing(ids)) => missing.extend(ids),
                other => other?,
            }
        }
        if !missing.is_empty() {
            return Err(Error::Missing(missing));
        }
        data.drain(..parts.first().map_or(0, |(_, bytes)| bytes.start));
        data.truncate(parts.iter().map(|(_, bytes)| bytes.len()).sum());
        Ok(data)
    }

    fn read_window(
        &self,
        overlay: Option<&dyn Layer>,
        window: u64,
        mut requested: Pages,
        out: &mut [u8],
    ) -> Result<()> {
        if let Some(layer) = overlay {
            let changed = layer.pages(window);
            layer.read(window, changed & requested, out)?;
            requested = requested - changed;
        }
        let representation = self.representation.read().clone();
        match representation {
            _ if requested.is_empty() => Ok(()),
            Representation::Layered { layer, base } => {
                base.read_window(Some(&*layer), window, requested, out)
            }
            Representation::Sealed(map) => map.read(&self.store.chunks, window, requested, out),
        }
    }

    /// Returns false only if the window is all zeros.
    pub(crate) fn has_data(&self, window: u64) -> bool {
        match &*self.representation.read() {
            Representation::Layered { layer, base } => {
                !layer.pages(window).is_empty() || base.has_data(window)
            }
            Representation::Sealed(map) => map.window_ids(window).next().is_some(),
        }
    }

    /// Returns the byte ranges of one window in which this volume may differ from `other`.
    pub fn diff_window(&self, other: &Arc<Self>, window: u64) -> impl Iterator<Item = Range<u64>> + use<> {
        let pages = match &*self.representation.read() {
            Representation::Layered { layer, base } if Arc::ptr_eq(base, other) => layer.pages(window),
            _ => Pages::ALL,
        };
        let start = window * WINDOW as u64;
        pages
            .to_byte_ranges()
            .map(move |bytes| start + bytes.start as u64..start + bytes.end as u64)
    }

    /// Writes the layers to the chunk store, which frees their memory or files.
    pub(crate) fn seal(&self) -> Result<Arc<PageMap>> {
        let _seal_guard = self.sealing.lock();
        let representation = self.representation.read().clone();
        match representation {
            Representation::Sealed(map) => Ok(map),
            Representation::Layered { layer, base } => {
                let base = base.seal()?;
                let _gc_guard = self.store.gc_lock.read_recursive();
                let map = Arc::new(base.with_layer(&*layer, &self.store.chunks)?);
                *self.representation.write() = Representation::Sealed(map.clone());
                Ok(map)
            }
        }
    }

    pub(crate) fn map(&self) -> Option<Arc<PageMap>> {
        match &*self.representation.read() {
            Representation::Sealed(map) => Some(map.clone()),
            Representation::Layered { .. } => None,
        }
    }
}
