//! A model's weights as they lie in its safetensors files.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use memmap2::Mmap;
use rlsmith_base::Error;
use safetensors::{Dtype, SafeTensors};

use crate::folder::{unreadable, weight_files};

struct Place {
    file: usize,
    bytes: Range<usize>,
    dtype: Dtype,
    shape: Vec<usize>,
}

pub(crate) struct Tensors {
    folder: PathBuf,
    files: Vec<Mmap>,
    places: HashMap<String, Place>,
}

#[derive(Clone, Copy)]
pub(crate) struct Tensor<'a> {
    pub bytes: &'a [u8],
    dtype: Dtype,
}

impl Tensors {
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let mut tensors = Self { folder: folder.into(), files: Vec::new(), places: HashMap::new() };
        for name in weight_files(folder)? {
            let path = folder.join(name);
            // SAFETY: the map is only read, and nobody is expected to rewrite a model while it loads.
            let map = std::fs::File::open(&path).and_then(|file| unsafe { Mmap::map(&file) });
            let map = map.map_err(|error| unreadable(&path, error))?;
            let (header, metadata) = SafeTensors::read_metadata(&map).map_err(|error| unreadable(&path, error))?;
            for (name, info) in metadata.tensors() {
                let bytes = 8 + header + info.data_offsets.0..8 + header + info.data_offsets.1;
                let place = Place { file: tensors.files.len(), bytes, dtype: info.dtype, shape: info.shape.clone() };
                tensors.places.insert(name, place);
            }
            tensors.files.push(map);
        }
        Ok(tensors)
    }

    pub fn has(&self, name: &str) -> bool {
        self.places.contains_key(name)
    }

    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor<'_>, Error> {
        let refuse = |problem: String| unreadable(&self.folder, problem);
        let place = self.places.get(name).ok_or_else(|| refuse(format!("it has no tensor {name}")))?;
        if place.shape != shape {
            return Err(refuse(format!("{name} has the shape {:?}, and config.json implies {shape:?}", place.shape)));
        }
        if ![Dtype::BF16, Dtype::F16, Dtype::F32].contains(&place.dtype) {
            return Err(refuse(format!("{name} is stored as {:?}, and not as BF16, F16 or F32", place.dtype)));
        }
        Ok(Tensor { bytes: &self.files[place.file][place.bytes.clone()], dtype: place.dtype })
    }
}

impl Tensor<'_> {
    pub fn value(&self, index: usize) -> f32 {
        match self.dtype {
            Dtype::F32 => f32::from_le_bytes(self.bytes.as_chunks().0[index]),
            Dtype::F16 => f16::from_le_bytes(self.bytes.as_chunks().0[index]).to_f32(),
            _ => bf16::from_le_bytes(self.bytes.as_chunks().0[index]).to_f32(),
        }
    }

    #[inline]
    pub fn bf16_bits(&self, index: usize) -> u16 {
        match self.dtype {
            Dtype::BF16 => u16::from_le_bytes(self.bytes.as_chunks().0[index]),
            _ => bf16::from_f32(self.value(index)).to_bits(),
        }
    }
}
